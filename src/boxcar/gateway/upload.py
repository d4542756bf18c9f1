"""Reading a request's body within limits, and finding the image in it."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import async_timeout
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request

from boxcar.core.contract import IMAGE
from boxcar.core.errors import RequestError
from boxcar.core.options import as_parameters
from boxcar.gateway.replies import RETRY

FORM_BYTES = 65_536  # room for a form's boundaries and fields, beside the image
_MAX_HELD_BYTES = 512 * 2**20
_MAX_READ_SECONDS = 120
_MAX_PARTS = 32
_MAX_INLINE_PARSE_BYTES = 2**20
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,99}[{\[]")
_JSON_FORM = 'Send {"image": "BASE64"}, with any options beside the image.'
_CLOSE = {"Connection": "close"}  # or the rest of a refused body would still be read

ImageAndFields = tuple[bytes, list[tuple[str, str]]]


class Uploads:
    """Reads requests' bodies, within a limit for each and another for all together."""

    def __init__(self, max_bytes: int = _MAX_HELD_BYTES) -> None:
        self._max_bytes, self._held = max_bytes, 0

    @contextmanager
    def holding(self) -> Iterator[list[bytes]]:
        """Yields a list for `read` to fill, which counts against the bound until the block ends."""
        chunks: list[bytes] = []
        try:
            yield chunks
        finally:
            self._held -= sum(map(len, chunks))

    async def image_in(self, request: Request, limit: int, chunks: list[bytes]) -> ImageAndFields:
        """Reads a body into `chunks`, and returns its image and its other fields."""
        kind = request.headers.get("content-type", "")
        room = limit * 4 // 3 if "json" in kind.lower() else limit  # for base64
        body = await self.read(request, room, chunks)
        if len(body) <= _MAX_INLINE_PARSE_BYTES:
            return image_and_fields(body, kind)
        return await asyncio.to_thread(image_and_fields, body, kind)

    async def read(self, request: Request, limit: int, chunks: list[bytes]) -> bytes:
        too_large = f"The request is too large: the limit is {limit:,} bytes. Send a smaller one."
        if int(request.headers.get("content-length", 0)) > limit + FORM_BYTES:
            raise HTTPException(413, too_large, _CLOSE)

        length = 0
        try:
            async with async_timeout.timeout(_MAX_READ_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    length += len(chunk)
                    self._held += len(chunk)
                    if length > limit + FORM_BYTES:
                        raise HTTPException(413, too_large, _CLOSE)
                    if self._held > max(self._max_bytes, 2 * limit):
                        raise HTTPException(503, "Too many uploads are under way.", RETRY | _CLOSE)
        except asyncio.TimeoutError:
            too_slow = f"The upload took over {_MAX_READ_SECONDS} s."
            raise HTTPException(408, too_slow, _CLOSE) from None
        return b"".join(chunks)


def image_and_fields(body: bytes, content_type: str) -> ImageAndFields:
    """Finds the image and the options in a body.

    Anything but a form or JSON is the image itself.
    """
    kind, parameters = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        return _from_json(body) if _JSON_START.match(body) else (body, [])
    images, fields = [], []
    for part in _parts(body, parameters.get(b"boundary")):
        name = (part.field_name or b"").decode(errors="replace")
        if isinstance(part, File):
            part.file_object.seek(0)
            images.append(part.file_object.read())
        elif name == IMAGE:
            images.append(part.value or b"")
        else:
            fields.append((name, (part.value or b"").decode(errors="replace")))
    if len(images) != 1:
        raise RequestError(f"The form has {len(images)} images. Send one: -F image=@photo.jpg")
    return images[0], fields


def _from_json(body: bytes) -> ImageAndFields:
    # Parsed, a body of many small values would take many times its size.
    if sum(map(body.count, (b",", b"[", b"{"))) > FORM_BYTES:
        raise RequestError(f"The JSON has too many values. {_JSON_FORM}")
    try:
        given = json.loads(body, strict=False)  # `base64` breaks its lines
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON ({error}). {_JSON_FORM}") from None
    image = given.pop(IMAGE, None) if isinstance(given, dict) else None
    if not isinstance(image, str):
        raise RequestError(f"The JSON has no image as text. {_JSON_FORM}")
    fields = [(name, _as_utf8(value).decode()) for name, value in as_parameters(given).items()]
    return _as_utf8(image), fields


def _as_utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON may hold a lone surrogate


def _parts(body: bytes, boundary: bytes | None) -> list[Field | File]:
    """Parses a form.

    Starlette's parser would spool to disk, and accept a form that is cut short.
    """
    parts: list[Field | File] = []
    ended = False

    def add(part: Field | File) -> None:
        if len(parts) == _MAX_PARTS:
            raise RequestError(f"The form has more than {_MAX_PARTS} parts. Send one image.")
        parts.append(part)

    def end() -> None:
        nonlocal ended
        ended = True

    in_memory = {"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELD_SIZE": len(body)}
    with suppress(FormParserError):
        FormParser("multipart/form-data", add, add, end, boundary, config=in_memory).write(body)
    if not ended:
        raise RequestError(
            "The form is damaged or cut short. Let your client set the Content-Type itself, so "
            "that it names the boundary."
        )
    return parts
