"""Tensors as the bytes that KServe's protocol carries."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tritonclient.utils import deserialize_bytes_tensor, triton_to_np_dtype

from boxcar.core.arrays import Array
from boxcar.core.detections import Detections, detections_from

JSON_LENGTH = "Inference-Header-Content-Length"


@dataclass(frozen=True)
class RawTensor:
    """A tensor whose content is still in the protocol's binary form."""

    name: str
    datatype: str
    shape: list[int]
    content: bytes

    @classmethod
    def of_bytes(cls, name: str, value: bytes, rank: int = 1) -> RawTensor:
        return cls(name, "BYTES", [1] * rank, struct.pack("<I", len(value)) + value)

    def to_array(self) -> Array:
        if self.datatype == "BYTES":
            return np.reshape(deserialize_bytes_tensor(self.content), self.shape)
        return np.frombuffer(self.content, triton_to_np_dtype(self.datatype)).reshape(self.shape)


def binary_body(
    tensors: list[RawTensor], parameters: Mapping[str, Any] | None, request_id: str | None
) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of an HTTP inference with binary tensors both ways."""
    inputs = [
        {"name": t.name, "datatype": t.datatype, "shape": t.shape}
        | {"parameters": {"binary_data_size": len(t.content)}}
        for t in tensors
    ]
    described = {"inputs": inputs, "parameters": {"binary_data_output": True, **(parameters or {})}}
    head = json.dumps(described | {"id": request_id} if request_id else described).encode()
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(head))}
    return b"".join([head, *(tensor.content for tensor in tensors)]), headers


def tensors_in(body: bytes, json_length: int) -> tuple[dict[str, Any], dict[str, RawTensor]]:
    """The JSON and the tensors of the reply to a `binary_body`."""
    described, tensors, at = json.loads(body[:json_length]), {}, json_length
    for output in described["outputs"]:
        size = output.get("parameters", {}).get("binary_data_size", 0)
        content = body[at : at + size]
        tensors[output["name"]] = RawTensor(
            output["name"], output["datatype"], output["shape"], content
        )
        at += size
    return described, tensors


def detections_in(tensors: Mapping[str, RawTensor], model: str = "The model") -> Detections:
    return detections_from({name: tensor.to_array() for name, tensor in tensors.items()}, model)


def detection_rows(tensors: Mapping[str, RawTensor]) -> Array:
    """An ensemble's outputs as rows of x1, y1, x2, y2, score and class id."""
    found = detections_in(tensors)
    return np.column_stack([found.boxes, found.scores, found.class_ids])
