"""One call for every library: an image's pixels in, candidates out."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import FLOOR, PIXELS

Shape = tuple[int, ...]

USUAL_SHAPES = 4


class Runtime(ABC):
    @abstractmethod
    def __init__(
        self,
        graph: Path | bytes,
        threads: int,
        callers: int = 1,
        precision: str = "fp32",
        shapes: int = USUAL_SHAPES,
    ) -> None:
        """Each of up to `callers` simultaneous calls works on `threads` threads.

        It may keep faster forms of the graph for as many input shapes as `shapes`.
        """

    @abstractmethod
    def __call__(self, pixels: Array, floor: float = 0) -> Array:
        """Candidates that score under `floor` may have dummy boxes."""

    def specialise(self, shape: Shape) -> None:  # noqa: B027
        """Prepares a faster form for this input shape now, if the library has one."""


def feed(pixels: Array, floor: float, takes_floor: bool) -> dict[str, Array]:
    if takes_floor:
        return {PIXELS: pixels, FLOOR: np.array([floor], np.float32)}
    return {PIXELS: pixels}
