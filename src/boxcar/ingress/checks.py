"""Checking a request's size, nesting and shapes, because Triton trusts all three.

Tensors' contents are never parsed here, so a check takes little time however large they are.
"""

from __future__ import annotations

import json
import math
import zlib
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from boxcar.core.errors import quoted
from boxcar.ingress.messages import Route
from boxcar.ingress.refusal import Refusal, too_large

Bytes = bytes | bytearray | memoryview

_MAX_DEPTH, _MAX_RANK, _MAX_TENSORS = 32, 32, 1024
_MAX_PARTS, _MAX_PARTS_OF_OWN = 20_000, 200_000  # strings, arrays, objects or protobuf fields
_MAX_DESCRIPTION_BYTES = 2**20  # all of a request but its tensors' contents
_LONG = 1024
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_CLASSIFICATION = "classification"
_RAW_UPLOAD = "To send a file as it is, add the header Inference-Header-Content-Length: 0."
# The numbers of KServe's protobuf fields.
_MODEL_NAME, _ID, _INPUTS, _OUTPUTS, _RAW_CONTENTS = 1, 3, 5, 6, 7
_ERROR_MESSAGE = 1
_NAME, _DATATYPE, _SHAPE, _CONTENTS, _BYTES_CONTENTS = 1, 2, 3, 5, 8


def inflated(body: Bytes, limit: int) -> bytes:
    """Decompresses gzip or deflate. It measures first, so a body past the limit costs no memory."""
    inflater, size = zlib.decompressobj(_GZIP_OR_DEFLATE), 0
    try:
        for at in range(0, len(body), _LONG):  # a piece expands to 1 MiB at most
            size += len(inflater.decompress(body[at : at + _LONG]))
            if size > limit:
                raise too_large(limit, "Decompressed, the request")
            if inflater.eof:
                return zlib.decompress(body, _GZIP_OR_DEFLATE, size + 1)
    except zlib.error as error:
        raise Refusal(400, f"The request cannot be decompressed: {error}.") from None
    raise Refusal(400, "The compressed request is cut short.")


def check_http(body: Bytes, header_length: int | None, route: Route, is_kserve: bool) -> Bytes:
    """Checks an HTTP inference, and returns its image if it has one.

    `is_kserve` is false for `/generate`, whose JSON has another form.
    """
    if header_length == 0:
        return body
    if (header_length or 0) > len(body):
        raise Refusal(400, "Inference-Header-Content-Length is longer than the body.")
    view = memoryview(body)
    text, binary = view[:header_length], view[header_length or len(view) :]
    image: Bytes
    request, image = _described(bytes(text), route)
    if not is_kserve:
        return image
    if "inputs" not in request:
        raise Refusal(400, f"The request has no inputs. {_RAW_UPLOAD}")
    for output in _tensors(request, "outputs"):
        if _CLASSIFICATION in output.get("parameters", {}):
            _check_classified(output["name"], route)
    for tensor in _tensors(request, "inputs"):
        count = _check_tensor(tensor.get("datatype"), tensor.get("shape"), len(body), route)
        size = tensor.get("parameters", {}).get("binary_data_size")
        if size is not None:
            if type(size) is not int or not 0 <= size <= len(binary):
                raise Refusal(400, "A binary_data_size does not fit the bytes that were sent.")
            image, binary = _first_string(binary[:size], count, route), binary[size:]
    return image


def model_of(message: Bytes) -> tuple[str, bytes]:
    """A gRPC request's model and id. If a field comes twice, the last counts, as in protobuf."""
    fields = dict(_fields(memoryview(message), iter(range(_MAX_PARTS))))
    name, request_id = (
        bytes(_nested(fields.get(each, b""))[:_LONG]) for each in (_MODEL_NAME, _ID)
    )
    return name.decode(errors="replace"), request_id


def error_in_stream(reply: bytes) -> str:
    """The error in a ModelStreamInferResponse. It is empty for a success."""
    fields = dict(_fields(memoryview(reply), iter(range(_MAX_PARTS))))
    return bytes(_nested(fields.get(_ERROR_MESSAGE, b""))).decode(errors="replace")


def check_grpc(message: Bytes, route: Route) -> Bytes:
    """Checks a gRPC inference, and returns its image if it has one."""
    budget = iter(range(_max_parts(route)))
    image: Bytes = b""
    counts, raw, bulk = [], [], 0
    for number, value in _fields(memoryview(message), budget):
        if number == _RAW_CONTENTS:
            raw.append(_nested(value))
        elif number == _OUTPUTS and _CLASSIFICATION.encode() in bytes(_nested(value)):
            name = dict(_fields(_nested(value), budget)).get(_NAME, b"")
            _check_classified(bytes(_nested(name)).decode(errors="replace"), route)
        elif number == _INPUTS:
            datatype, shape = None, list[int]()
            for part, content in _fields(_nested(value), budget):
                if part == _DATATYPE:
                    datatype = bytes(_nested(content)[:_LONG]).decode(errors="replace")
                elif part == _SHAPE:
                    shape += [content] if isinstance(content, int) else _varints(content)
                elif part == _CONTENTS:
                    bulk += len(_nested(content))
                    image = _nested(
                        dict(_fields(_nested(content), budget)).get(_BYTES_CONTENTS, b"")
                    )
            counts.append(_check_tensor(datatype, shape, len(message), route))
    _check_description(len(message) - bulk - sum(map(len, raw)))
    _check_count(len(counts), _MAX_TENSORS, "inputs")
    for content, count in zip(raw, counts, strict=False):
        image = _first_string(content, count, route)
    return image


def _check_tensor(datatype: object, shape: object, request_bytes: int, route: Route) -> int:
    """Checks a shape, and returns its number of elements. Triton allocates for them unchecked."""
    if not isinstance(shape, list) or not all(type(side) is int for side in shape):
        raise Refusal(400, "An input's shape must be a list of whole numbers.")
    _check_count(len(shape), _MAX_RANK, "axes in a shape")
    if not all(0 <= side < 2**31 for side in shape) or math.prod(shape) > request_bytes:
        raise Refusal(400, f"The shape {quoted(shape)} has more elements than the request holds.")
    if route.kind != "own":
        if datatype != "BYTES":
            raise Refusal(400, f"This model takes the datatype BYTES, not {quoted(datatype)}.")
        _check_count(math.prod(shape), _MAX_PARTS, "elements in an input")
    return int(math.prod(shape))


def _check_classified(output: str, route: Route) -> None:
    if output not in route.numeric_outputs:
        raise Refusal(400, f"The output {quoted(output)} cannot be asked for as a classification.")


def _first_string(content: memoryview, count: int, route: Route) -> Bytes:
    """Checks the lengths in a binary BYTES tensor, and returns what follows the first."""
    if route.kind == "own":
        return b""
    at = 0
    for _ in range(count):
        at += 4 + int.from_bytes(content[at : at + 4], "little")
    if at != len(content):
        raise Refusal(400, "In a binary BYTES tensor, each element must follow its 4-byte length.")
    return content[4:]


def _described(text: bytes, route: Route) -> tuple[dict[str, Any], bytes]:
    """Parses the JSON without its tensors' contents.

    Also returns the longest string among those.
    """
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    parts = text.split(b'"', 2 * _max_parts(route))
    if b'"' in parts[-1]:
        raise Refusal(400, f"The JSON has more than {len(parts) // 2:,} strings. Send binary data.")
    steps = b"".join(parts[::2]).translate(_AS_STEPS, _NOT_BRACKETS)
    if max(accumulate(array("b", steps[: 2 * _max_parts(route)])), default=0) > _MAX_DEPTH:
        raise Refusal(400, f"The JSON is nested more than {_MAX_DEPTH} levels deep.")
    _check_count(len(steps) // 2, _max_parts(route), "arrays and objects")

    key, longest = b"", b""
    for at in range(1, len(parts) - 1, 2):
        string, after = parts[at], parts[at + 1]
        if after[:_LONG].lstrip().startswith(b":"):
            key = string
            if route.kind == "own" and key == b"data" and len(after) > _LONG:
                parts[at + 1] = _without_numbers(after)
        elif route.kind == "own" or key in (b"data", b"image"):
            longest = max(longest, string, key=len)
            if key == b"data" or len(string) > _LONG:
                parts[at] = b""
    _check_description(sum(map(len, parts)))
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
    _check_count(len(entries), _MAX_TENSORS, key)
    return entries


def _fields(message: memoryview, budget: Iterator[int]) -> Iterator[tuple[int, int | memoryview]]:
    """Each protobuf field's number and value. Each takes one item from `budget`."""
    at = 0
    while at < len(message):
        if next(budget, None) is None:
            raise Refusal(400, "The request has too many fields. Use raw_input_contents.")
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            value, at = _varint(message, at)
            yield tag >> 3, value
            continue
        size, at = _varint(message, at) if tag & 7 == 2 else ({1: 8, 5: 4}.get(tag & 7, -1), at)
        if not 0 <= size <= len(message) - at:
            raise _not_protobuf()
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise _not_protobuf()


def _varints(packed: memoryview) -> list[int]:
    values, at = list[int](), 0
    while at < len(packed) and len(values) <= _MAX_RANK:
        value, at = _varint(packed, at)
        values.append(value)
    return values


def _nested(value: int | Bytes) -> memoryview:
    if isinstance(value, int):
        raise _not_protobuf()
    return memoryview(value)


def _not_protobuf() -> Refusal:
    return Refusal(400, "The request is not a ModelInferRequest in protobuf.")


def _max_parts(route: Route) -> int:
    return _MAX_PARTS_OF_OWN if route.kind == "own" else _MAX_PARTS


def _check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Refusal(400, f"The request has more than {limit:,} {what}.")


def _check_description(size: int) -> None:
    if size > _MAX_DESCRIPTION_BYTES:
        raise too_large(_MAX_DESCRIPTION_BYTES, "Without its tensors' contents, the request")
