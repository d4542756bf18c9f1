"""What a detector's graph gives for one image, before any threshold or NMS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from boxcar.core.arrays import Array
from boxcar.core.contract import CANDIDATES, PROTOTYPES


class Prototypes(NamedTuple):
    """A segmentation model's maps. A mask is their sum, weighted by a candidate's own columns."""

    planes: Array
    """[prototypes, height, width]."""
    stride_x: float
    """The width of a cell, in the input's pixels."""
    stride_y: float

    @classmethod
    def of(cls, planes: Array, input_width: int, input_height: int) -> Prototypes:
        return cls(planes, input_width / planes.shape[2], input_height / planes.shape[1])


@dataclass(frozen=True)
class Candidates:
    """One image's rows from the graph, and a segmentation model's prototypes."""

    rows: Array
    """Each is x1, y1, x2, y2, score, class id and the task's own columns."""
    prototypes: Prototypes | None = None


def candidates_in(outputs: Mapping[str, Array], pixels: Array) -> list[Candidates]:
    """Each image's candidates, from a graph's outputs for these pixels, [B, H, W, 3]."""
    if PROTOTYPES not in outputs:
        return [Candidates(rows) for rows in outputs[CANDIDATES]]
    height, width = pixels.shape[1:3]
    pairs = zip(outputs[CANDIDATES], outputs[PROTOTYPES], strict=True)
    return [Candidates(rows, Prototypes.of(planes, width, height)) for rows, planes in pairs]
