"""The detector on a CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import CANDIDATES
from boxcar.core.cores import usable_cores
from boxcar.core.errors import RequestError
from boxcar.core.manifest import GRAPH_FILE, Manifest
from boxcar.steps.runtimes import Runtime, load_runtime

Answer = Callable[[], dict[str, Array]]


class CpuDetector:
    """Spreads a batch over the cores, an image to each, and gives a lone image all of them.

    That is faster than stacking the batch, whose activations fall out of the cache. It also lets
    images of any shape share a batch, and keeps a failure to the image that caused it.
    """

    def __init__(self, directory: Path) -> None:
        manifest = Manifest.read(directory)
        graph = directory / GRAPH_FILE
        resize = manifest.resize
        self._longest_side = max(resize.width, resize.height, resize.longest)
        self._cores = max(1, usable_cores() // manifest.batching.instances)
        self._all_cores = load_runtime(manifest.backend, graph, self._cores)
        self._one_core = self._all_cores
        if self._cores > 1 and manifest.batching.max_batch > 1:
            self._one_core = load_runtime(manifest.backend, graph, 1, callers=self._cores)
        self._pool = ThreadPoolExecutor(self._cores)

    def start(self, batch: Sequence[Array]) -> list[Answer]:
        """For each request's pixels, a call that returns its outputs or raises its error."""
        if len(batch) <= max(1, self._cores // 2):
            return [partial(self._run, self._all_cores, pixels) for pixels in batch]
        return [self._pool.submit(self._run, self._one_core, pixels).result for pixels in batch]

    def close(self) -> None:
        self._pool.shutdown()

    def _run(self, runtime: Runtime, pixels: Array) -> dict[str, Array]:
        # Clients can reach this model directly, past the limits of the first step.
        if not all(0 < side <= self._longest_side for side in pixels.shape[1:3]):
            raise RequestError("These pixels are not of a size that the detector was built for.")
        if len(pixels) == 1:
            return {CANDIDATES: runtime(pixels)}
        return {CANDIDATES: np.concatenate([runtime(image[None]) for image in pixels])}
