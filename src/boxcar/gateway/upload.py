"""Reading a request's body within limits, and finding the image in it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request

from boxcar.core.contract import IMAGE
from boxcar.core.errors import RequestError
from boxcar.gateway.replies import RETRY

FORM_BYTES = 65_536  # room for a form's boundaries and fields, beside the image
_MOST_HELD_BYTES = 512 * 2**20
_READ_SECONDS = 120
_MOST_PARTS = 32
_CLOSE = {"Connection": "close"}  # or the rest of a refused body would still be read


class Uploads:
    """Bounds each body, and all that are in memory together."""

    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def holding(self) -> Iterator[list[bytes]]:
        """Yields a list for `read` to fill, which counts against the bound until the block ends."""
        chunks: list[bytes] = []
        try:
            yield chunks
        finally:
            self._held -= sum(map(len, chunks))

    async def read(self, request: Request, limit: int, chunks: list[bytes]) -> bytes:
        too_large = f"The request is too large: the limit is {limit:,} bytes. Send a smaller one."
        if int(request.headers.get("content-length", 0)) > limit + FORM_BYTES:
            raise HTTPException(413, too_large, _CLOSE)

        async def fill() -> None:
            length = 0
            async for chunk in request.stream():
                chunks.append(chunk)
                length += len(chunk)
                self._held += len(chunk)
                if length > limit + FORM_BYTES:
                    raise HTTPException(413, too_large, _CLOSE)
                if self._held > max(_MOST_HELD_BYTES, 2 * limit):
                    raise HTTPException(503, "Too many uploads are under way.", RETRY | _CLOSE)

        try:
            await asyncio.wait_for(fill(), _READ_SECONDS)
        except asyncio.TimeoutError:
            raise HTTPException(408, f"The upload took over {_READ_SECONDS} s.", _CLOSE) from None
        return b"".join(chunks)


def image_and_fields(body: bytes, content_type: str) -> tuple[bytes, list[tuple[str, str]]]:
    """Anything but a form is the image itself, whatever its type is said to be."""
    kind, parameters = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        return body, []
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


def _parts(body: bytes, boundary: bytes | None) -> list[Field | File]:
    """Starlette's parser would spool to disk, read fields as text, and take a form cut short."""
    parts: list[Field | File] = []
    ended = False

    def add(part: Field | File) -> None:
        if len(parts) == _MOST_PARTS:
            raise RequestError(f"The form has more than {_MOST_PARTS} parts. Send one image.")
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
