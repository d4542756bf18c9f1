"""Checking a request's size, nesting and shapes, because Triton trusts all three.

Tensors' contents are never parsed here, so a check takes little time however large they are.
"""

from __future__ import annotations

import json
import math
import zlib
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from boxcar.core.errors import quoted
from boxcar.ingress.messages import Route
from boxcar.ingress.refusal import Refusal, too_large

Bytes = bytes | bytearray | memoryview

_MAX_DEPTH, _MAX_RANK, MAX_TENSORS = 32, 32, 1024
_MAX_PARTS, _MAX_PARTS_OF_OWN = 20_000, 200_000  # JSON's strings, arrays or objects
MAX_DESCRIPTION_BYTES = 2**20  # all of a request but its tensors' contents
_PIECE_BYTES = 1024  # of compressed data, which expand to 1 MiB at most
_MAX_SHORT_BYTES = 1024  # longer text in the JSON may be a tensor's contents
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32
# As signed bytes, an opening bracket becomes 1 and a closing one -1.
_AS_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
CLASSIFICATION = "classification"
_RAW_UPLOAD = "To send a file as it is, add the header Inference-Header-Content-Length: 0."


def inflated(body: Bytes, limit: int) -> bytes:
    """Decompresses gzip or deflate. It measures first, so a body past the limit costs no memory."""
    inflater, size = zlib.decompressobj(_GZIP_OR_DEFLATE), 0
    try:
        for at in range(0, len(body), _PIECE_BYTES):
            size += len(inflater.decompress(body[at : at + _PIECE_BYTES]))
            if size > limit:
                raise too_large(limit, "Decompressed, the request")
            if inflater.eof:
                return zlib.decompress(body, _GZIP_OR_DEFLATE, size + 1)
    except zlib.error as error:
        raise Refusal(400, f"The request cannot be decompressed: {error}.") from None
    raise Refusal(400, "The compressed request is cut short.")


class Parsed(NamedTuple):
    """An HTTP inference, parsed without its tensors' contents."""

    members: dict[str, Any]
    longest_string: Bytes
    binary: memoryview
    size: int


def parse_http(body: Bytes, header_length: int | None, route: Route) -> Parsed:
    if (header_length or 0) > len(body):
        raise Refusal(400, "Inference-Header-Content-Length is longer than the body.")
    view = memoryview(body)
    text, binary = view[:header_length], view[header_length or len(view) :]
    return Parsed(*_parse_without_contents(bytes(text), route), binary, len(body))


def check_kserve(parsed: Parsed, route: Route) -> Bytes:
    """Checks the tensors of an HTTP inference, and returns its image if it has one."""
    request, image, binary, body_bytes = parsed
    if "inputs" not in request:
        raise Refusal(400, f"The request has no inputs. {_RAW_UPLOAD}")
    for output in _tensors(request, "outputs"):
        if CLASSIFICATION in output.get("parameters", {}):
            check_classified(output["name"], route)
    for tensor in _tensors(request, "inputs"):
        count = check_tensor(tensor.get("datatype"), tensor.get("shape"), body_bytes, route)
        size = tensor.get("parameters", {}).get("binary_data_size")
        if size is not None:
            if type(size) is not int or not 0 <= size <= len(binary):
                raise Refusal(400, "A binary_data_size does not fit the bytes that were sent.")
            image, binary = first_string(binary[:size], count, route), binary[size:]
    return image


def check_tensor(datatype: object, shape: object, request_bytes: int, route: Route) -> int:
    """Checks a shape, and returns its number of elements. Triton allocates for them unchecked."""
    if not isinstance(shape, list) or not all(type(side) is int for side in shape):
        raise Refusal(400, "An input's shape must be a list of whole numbers.")
    check_count(len(shape), _MAX_RANK, "axes in a shape")
    if not all(0 <= side < 2**31 for side in shape) or math.prod(shape) > request_bytes:
        raise Refusal(400, f"The shape {quoted(shape)} has more elements than the request holds.")
    if route.kind != "own":
        if datatype != "BYTES":
            raise Refusal(400, f"This model takes the datatype BYTES, not {quoted(datatype)}.")
        check_count(math.prod(shape), _MAX_PARTS, "elements in an input")
    return int(math.prod(shape))


def check_classified(output: str, route: Route) -> None:
    """Refuses to have Triton classify an output that holds no numbers, which would crash it."""
    if output not in route.numeric_outputs:
        raise Refusal(400, f"The output {quoted(output)} cannot be asked for as a classification.")


def first_string(content: memoryview, count: int, route: Route) -> Bytes:
    """Checks the lengths in a binary BYTES tensor, and returns all after the first length."""
    if route.kind == "own":
        return b""
    at = 0
    for _ in range(count):
        at += 4 + int.from_bytes(content[at : at + 4], "little")
    if at != len(content):
        raise Refusal(400, "In a binary BYTES tensor, each element must follow its 4-byte length.")
    return content[4:]


def _parse_without_contents(text: bytes, route: Route) -> tuple[dict[str, Any], bytes]:
    """Parses the JSON without its tensors' contents, and returns their longest string too."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    # With escaped quotes gone, odd parts are strings, and even parts are what lies between them.
    parts = text.split(b'"', 2 * _max_parts(route))
    if b'"' in parts[-1]:
        raise Refusal(400, f"The JSON has more than {len(parts) // 2:,} strings. Send binary data.")
    changes = b"".join(parts[::2]).translate(_AS_DEPTH_CHANGES, _NOT_BRACKETS)
    if max(accumulate(array("b", changes[: 2 * _max_parts(route)])), default=0) > _MAX_DEPTH:
        raise Refusal(400, f"The JSON is nested more than {_MAX_DEPTH} levels deep.")
    check_count(len(changes) // 2, _max_parts(route), "arrays and objects")

    key, longest = b"", b""
    for at in range(1, len(parts) - 1, 2):
        string, after = parts[at], parts[at + 1]
        if after[:_MAX_SHORT_BYTES].lstrip().startswith(b":"):
            key = string
            if route.kind == "own" and key == b"data" and len(after) > _MAX_SHORT_BYTES:
                parts[at + 1] = _without_numbers(after)
        elif route.kind == "own" or key in (b"data", b"image"):
            longest = max(longest, string, key=len)
            if key == b"data" or len(string) > _MAX_SHORT_BYTES:
                parts[at] = b""
    check_description(sum(map(len, parts)))
    try:
        skeleton = b'"'.join(parts).decode(errors="replace")
        request = json.loads(skeleton, object_pairs_hook=_without_repeats)
    except ValueError as error:
        reason = getattr(error, "msg", error)
        raise Refusal(400, f"The request is not valid JSON: {reason}. {_RAW_UPLOAD}") from None
    if not isinstance(request, dict):
        raise Refusal(400, "The request must be a JSON object.")
    return request, longest


def _without_numbers(text: bytes) -> bytes:
    """Replaces the numbers with a 0, in the JSON between the key "data" and the next string."""
    numbers, brace, rest = text.partition(b"}")
    if b"{" in numbers or numbers.count(b"[") != numbers.count(b"]"):
        return text
    return b":0" + (brace + rest or b",")


def _without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a key that comes twice. Triton would read the first, and this check the last."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return members


def _tensors(request: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = request.get(key, [])
    if not isinstance(entries, list) or not all(
        isinstance(each, dict) and isinstance(each.get("parameters", {}), dict)
        for each in (request, *entries)
    ):
        raise Refusal(400, f"{key} must be a list of objects, and parameters an object.")
    if not all(isinstance(each.get("name"), str) for each in entries):
        raise Refusal(400, f"Each of the {key} needs a name.")
    check_count(len(entries), MAX_TENSORS, key)
    return entries


def _max_parts(route: Route) -> int:
    return _MAX_PARTS_OF_OWN if route.kind == "own" else _MAX_PARTS


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Refusal(400, f"The request has more than {limit:,} {what}.")


def check_description(size: int) -> None:
    if size > MAX_DESCRIPTION_BYTES:
        raise too_large(MAX_DESCRIPTION_BYTES, "Without its tensors' contents, the request")
