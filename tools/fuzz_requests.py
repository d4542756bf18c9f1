"""Seeded requests for Triton's two protocols that are odd or broken at every layer."""

from __future__ import annotations

import base64
import gzip
import json
import random
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

from tritonclient.grpc import service_pb2

_MODELS = ("detect", "detect", "blank", "blank_ensemble", "scale", "spread", "detect_detector")
_INPUTS = {"detect": "image", "blank": "INPUT", "blank_ensemble": "INPUT"}
_OUTPUTS = {"detect": "labels", "scale": "y", "spread": "y"}
_NUMBERS = (0, 1, 2, -1, 255, 65536, 2**31 - 1, 2**31, 2**32, 2**48, 2**63 - 1, -(2**63))
_DATATYPES = ("BYTES", "FP32", "FP16", "BF16", "FP64", "INT8", "UINT64", "BOOL", "INVALID", "")
_ODD_VALUES: tuple[Any, ...] = (
    *(None, True, "", "x" * 70_000, "\0", "\ud800", "%s%n", 1e308, 0.5, 2**64, [], {}, [[]]),
    *([[1], 2], [[[[1.0]]]], {"data": [1]}, [2**31] * 3, [0, 2**40], [1] * 5000, *_NUMBERS),
)
_PARAMETERS = (
    *("binary_data_size", "binary_data", "binary_data_output", "classification", "priority"),
    *("shared_memory_region", "shared_memory_byte_size", "shared_memory_offset", "timeout"),
    *("sequence_id", "sequence_start", "confidence", "classes", "region", "triton_x"),
    "triton_enable_empty_final_response",
)
_HEADERS = (
    *("Content-Length", "Inference-Header-Content-Length", "Content-Encoding", "Content-Type"),
    *("Transfer-Encoding", "Accept-Encoding", "Expect", "Boxcar-Classes", "traceparent"),
)
_HEADER_VALUES: tuple[str, ...] = ("gzip", "deflate", "chunked", "100-continue", "gzip;q=1e999")
_HEADER_VALUES += ("é", "", "a" * 9000, "a" * 70_000)
_PATHS = (
    *("/v2", "/v2/models/stats", "/v2/models/detect/versions/99999999999999999999/infer"),
    *("/v2/models/detect/versions/99999999999999999999/config", "/v2/models/%00/infer"),
    *("/v2/models/../infer", "/v2/repository/index", "/v2/models/detect/trace/setting"),
    *("/v2/models/detect/infer/", "/v2/models/scale/versions/99999999999/infer", "/" + "a" * 3000),
    *("/v2/models/scale/infer;x", "//v2/models/scale/infer", "/v2/models/scale/%69nfer", "*"),
    *("http://triton/v2/models/scale/infer", "/v2/models/scale/infer#x", "/boxcar/status"),
)
_METHODS = ("ModelConfig", "ModelMetadata", "ModelReady", "ModelStatistics", "RepositoryIndex", "X")
_H2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"


class Case(NamedTuple):
    kind: Literal["http", "h2", "grpc"]
    """The first two are bytes for a socket. The last is a message."""
    data: bytes
    method: str = ""
    leaves_after: float | None = None
    """Seconds, for a client that does not wait for its answer."""


def cases(image: bytes, seed: int) -> Iterator[Case]:
    dice = random.Random(seed)
    while True:
        case = dice.choices((_http, _grpc, _h2), (12, 8, 1))[0](dice, image)
        yield case._replace(leaves_after=dice.uniform(0, 0.004)) if dice.random() < 0.2 else case


def _http(dice: random.Random, image: bytes) -> Case:
    model, action = dice.choice(_MODELS), dice.choice(("infer",) * 5 + ("generate",))
    tensor, content = _tensor(model, image)
    binary = content if dice.random() < 0.4 else b""
    if binary:
        tensor["parameters"] = {"binary_data_size": len(binary)}
    else:
        tensor["data"] = [base64.b64encode(image).decode()] if model in _INPUTS else [1.0, 2.0]
    request: Any = {"inputs": [tensor], "outputs": [{"name": _OUTPUTS.get(model, "OUTPUT")}]}
    if action == "generate":
        request = {tensor["name"]: tensor.get("data")}
        action += dice.choice(("", "_stream"))
    for _ in range(dice.choice((0, 1, 1, 2, 4))):
        _mutate_json(dice, request)
    text = _maybe_damaged(dice, json.dumps(request).encode())
    if dice.random() < 0.03:
        text = dice.choice((b"[", b'{"a":', b'"', b"\\", b"[],", b" ")) * 2 ** dice.randint(5, 22)
    headers: dict[str, object] = {"Inference-Header-Content-Length": len(text)} if binary else {}
    body = text + _maybe_damaged(dice, binary)
    if dice.random() < 0.1:
        headers["Content-Encoding"], pack = dice.choice(
            (("gzip", gzip.compress), ("deflate", zlib.compress))
        )
        body = _bomb() if dice.random() < 0.05 else _maybe_damaged(dice, pack(body))
    headers["Content-Length"] = len(body)
    if dice.random() < 0.2:
        headers[dice.choice(_HEADERS)] = dice.choice((*_NUMBERS, *_HEADER_VALUES))
    line = f"POST /v2/models/{model}/{action} HTTP/1.1"
    if dice.random() < 0.1:
        line = f"{dice.choice(('GET', 'POST', 'POST', 'HEAD'))} {dice.choice(_PATHS)} HTTP/1.1"
    head = "\r\n".join([line, *(f"{name}: {value}" for name, value in headers.items()), "", ""])
    return Case("http", (_maybe_damaged(dice, head.encode()) + body) * dice.choice((1,) * 9 + (3,)))


def _mutate_json(dice: random.Random, node: Any) -> None:
    keys = list(node) if isinstance(node, dict) else list(range(min(len(node), 4)))
    key = dice.choice(keys) if keys else None
    if key is not None and isinstance(node[key], dict | list) and dice.random() < 0.7:
        _mutate_json(dice, node[key])
    elif isinstance(node, dict) and dice.random() < 0.3:
        node["parameters"] = {dice.choice(_PARAMETERS): _odd(dice)}
    elif key == "datatype":
        node[key] = dice.choice(_DATATYPES)
    elif key is not None and dice.random() < 0.8:
        node[key] = _odd(dice)
    elif isinstance(node, list):
        node *= dice.choice((0, 2, 20))
    elif key is not None:
        del node[key]


def _odd(dice: random.Random) -> Any:
    return json.loads(json.dumps(dice.choice(_ODD_VALUES)))  # a copy, as it may be mutated


def _grpc(dice: random.Random, image: bytes) -> Case:
    model = dice.choice(_MODELS)
    tensor, content = _tensor(model, image)
    request = service_pb2.ModelInferRequest(model_name=model, inputs=[tensor])
    if dice.random() < 0.7:
        request.raw_input_contents.append(_maybe_damaged(dice, content))
    elif model in _INPUTS:
        request.inputs[0].contents.bytes_contents.append(image)
    else:
        request.inputs[0].contents.fp32_contents.extend([1, 2])
    for _ in range(dice.choice((0, 1, 1, 2, 4))):
        _mutate_message(dice, request)
    method = dice.choice(("ModelInfer",) * 6 + ("ModelStreamInfer",) * 3 + (dice.choice(_METHODS),))
    return Case("grpc", _maybe_damaged(dice, request.SerializeToString()), method)


def _mutate_message(dice: random.Random, request: Any) -> None:
    tensor = dice.choice(request.inputs)
    match dice.randrange(8):
        case 0:
            tensor.shape[:] = dice.choices(_NUMBERS, k=dice.choice((0, 1, 1, 2, 50)))
        case 1:
            tensor.datatype = dice.choice(_DATATYPES)
        case 2:
            request.inputs.extend([tensor] * dice.choice((1, 20)))
        case 3:
            request.raw_input_contents.append(dice.choice((b"", b"\xff" * 4, bytes(1000))))
        case 4:
            request.model_version = dice.choice(("9" * 30, "-1", "x", "2"))
        case 5:
            tensor.contents.int_contents.extend([1] * dice.choice((1, 1000)))
        case _:
            output = request.outputs.add(name=dice.choice(("y", "size", "labels", "OUTPUT")))
            parameter = dice.choice((request, tensor, output)).parameters[dice.choice(_PARAMETERS)]
            kind, values = dice.choice(
                (
                    ("int64_param", _NUMBERS),
                    ("string_param", _HEADER_VALUES),
                    ("bool_param", [True]),
                )
            )
            setattr(parameter, kind, dice.choice(values))


def _h2(dice: random.Random, image: bytes) -> Case:
    frames = b""
    for _ in range(dice.randint(1, 8)):
        payload = dice.randbytes(dice.choice((0, 4, 5, 6, 8, 100)))
        head = len(payload).to_bytes(3, "big") + bytes([dice.randrange(11), dice.randrange(64)])
        frames += head + dice.choice((0, 1, 3)).to_bytes(4, "big") + payload
    return Case("h2", _maybe_damaged(dice, _H2_PREFACE) + frames * dice.choice((1, 1, 2000)))


def _tensor(model: str, image: bytes) -> tuple[dict[str, Any], bytes]:
    if model not in _INPUTS:
        return {"name": "x", "datatype": "FP32", "shape": [2]}, bytes(8)
    content = len(image).to_bytes(4, "little") + image
    return {"name": _INPUTS[model], "datatype": "BYTES", "shape": [1]}, content


def _maybe_damaged(dice: random.Random, data: bytes) -> bytes:
    if not data or dice.random() > 0.15:
        return data
    at, length = (
        dice.randrange(min(len(data), dice.choice((8, 200, len(data))))),
        dice.randint(1, 4),
    )
    fresh = dice.choice((dice.randbytes(length), b"\xff" * length, b"", data[at : at + 40]))
    return data[:at] + fresh + data[at + dice.choice((0, length, length, len(data))) :]


@cache
def _bomb() -> bytes:
    """400 MiB of spaces."""
    packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)
    return b"".join([*(packer.compress(b" " * 2**20) for _ in range(400)), packer.flush()])
