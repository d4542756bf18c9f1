"""One call for every library: an image's pixels in, candidates out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import FLOOR, MASK_FLOOR, PIXELS
from boxcar.core.geometry import Resize

Shape = tuple[int, ...]

# Photos of 4:3 and 3:2, an upright one, and video. With YOLO11n, each holds 60 MiB in OpenVINO.
_USUAL_IMAGES = ((640, 480), (640, 427), (480, 640), (1920, 1080))


class Runtime(ABC):
    @abstractmethod
    def __init__(self, graph: Path | bytes, threads: int, precision: str = "fp32") -> None: ...

    @classmethod
    def serving(
        cls, graph: Path, threads: int, precision: str, callers: int, expected: Sequence[Shape]
    ) -> Runtime:
        """For up to `callers` calls at once, each on `threads`, mostly of the `expected` shapes."""
        return cls(graph, threads, precision)

    @abstractmethod
    def __call__(self, pixels: Array, floor: float = 0, mask_floor: float = 0) -> Array:
        """Candidates that score under `floor` may be left out, or have dummy boxes.

        If they all score under `mask_floor`, the prototypes may be left out.
        """

    def specialise(self, shape: Shape) -> None:  # noqa: B027
        """Prepares a faster form for this input shape now, if the library has one."""


def usual_shapes(resize: Resize) -> list[Shape]:
    """Of the input, the most common first."""
    placed = (resize.place(*size) for size in _USUAL_IMAGES)
    return list(dict.fromkeys((1, each.canvas_height, each.canvas_width, 3) for each in placed))


def feed(names: Collection[str], pixels: Array, *floors: float) -> dict[str, Array]:
    """For a graph whose inputs have these names."""
    given = zip((FLOOR, MASK_FLOOR), floors, strict=True)
    return {PIXELS: pixels} | {k: np.array([v], np.float32) for k, v in given if k in names}
