"""One call for every library: an image's pixels in, candidates out."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import FLOOR, MASK_FLOOR, PIXELS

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
    def __call__(self, pixels: Array, floor: float = 0, mask_floor: float = 0) -> Array:
        """Candidates that score under `floor` may have dummy boxes.

        If they all score under `mask_floor`, the prototypes may be left out.
        """

    def specialise(self, shape: Shape) -> None:  # noqa: B027
        """Prepares a faster form for this input shape now, if the library has one."""


def feed(names: Collection[str], pixels: Array, *floors: float) -> dict[str, Array]:
    """For a graph whose inputs have these names."""
    given = zip((FLOOR, MASK_FLOOR), floors, strict=True)
    return {PIXELS: pixels} | {k: np.array([v], np.float32) for k, v in given if k in names}
