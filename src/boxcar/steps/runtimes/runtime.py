"""One call for every library: an image's pixels in, candidates out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array, Outputs
from boxcar.core.candidates import Candidates, candidates_in
from boxcar.core.contract import FLOOR, MASK_FLOOR, PIXELS
from boxcar.core.geometry import Resize

Shape = tuple[int, ...]
Run = Callable[[Array, float, float], Outputs]

_MAX_WARMED_BATCH = 64


class Runtime(ABC):
    """A detector's graph, loaded in one library. `CpuDetector` and the build's checks call it."""

    @abstractmethod
    def __init__(self, graph: Path | bytes, threads: int, precision: str = "fp32") -> None: ...

    @classmethod
    def serving(
        cls,
        graph: Path,
        threads: int,
        precision: str,
        callers: int,
        expected: Sequence[Shape],
        slower: Runtime | None = None,
    ) -> Runtime:
        """Makes a runtime for up to `callers` calls at once, mostly of the `expected` shapes.

        It may leave the shapes that it is not ready for to a `slower` runtime of the same graph.
        """
        return cls(graph, threads, precision)

    @abstractmethod
    def __call__(self, pixels: Array, floor: float = 0, mask_floor: float = 0) -> Outputs:
        """The graph's outputs by name, for a batch of one image.

        Candidates that score under `floor` may be left out, or have dummy boxes. If they all score
        under `mask_floor`, the prototypes may be dummies.
        """

    def candidates(self, pixels: Array, floor: float = 0) -> Candidates:
        return candidates_in(self(pixels, floor), pixels)[0]

    def for_any_shape(self) -> Run:
        """A form that runs any shape, and that never prepares a faster form for it."""
        return self

    def specialise(self, shape: Shape) -> None:  # noqa: B027
        """Prepares a faster form for this input shape now, if the library has one."""


def usual_shapes(resize: Resize) -> list[Shape]:
    """The input shapes of common photos and video, the most common first."""
    return [(1, height, width, 3) for width, height in resize.usual_sizes]


def feed(names: Collection[str], pixels: Array, *floors: float) -> dict[str, Array]:
    """The inputs for a graph that takes those with these names."""
    given = zip((FLOOR, MASK_FLOOR), floors, strict=True)
    return {PIXELS: pixels} | {k: np.array([v], np.float32) for k, v in given if k in names}


def warm_up_batches(max_batch: int) -> list[int]:
    """The batch sizes to run before serving, as a GPU is slow on the first of each.

    The two ends come first, so that TensorRT's provider has then seen the whole range.
    """
    return list(dict.fromkeys([max_batch, *range(1, min(max_batch, _MAX_WARMED_BATCH) + 1)]))
