"""Tensors as the bytes that KServe's protocol carries."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from tritonclient.utils import deserialize_bytes_tensor, triton_to_np_dtype

from boxcar.core.arrays import Array
from boxcar.core.detections import Detections, detections_from


@dataclass(frozen=True)
class RawTensor:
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


def detections_in(tensors: Mapping[str, RawTensor], model: str = "The model") -> Detections:
    return detections_from({name: tensor.to_array() for name, tensor in tensors.items()}, model)


def detection_rows(tensors: Mapping[str, RawTensor]) -> Array:
    """An ensemble's outputs as rows of x1, y1, x2, y2, score and class id."""
    found = detections_in(tensors)
    return np.column_stack([found.boxes, found.scores, found.class_ids])
