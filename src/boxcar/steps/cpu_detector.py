"""The detector on a CPU."""

import fcntl
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import CANDIDATES
from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.errors import RequestError
from boxcar.core.manifest import GRAPH_FILE, Manifest
from boxcar.core.options import Options
from boxcar.steps.runtimes.registry import RUNTIMES
from boxcar.steps.runtimes.runtime import Runtime

_LONE_SHAPES = 2  # light traffic does not earn more memory than this

Answer = Callable[[], dict[str, Array]]
Job = Callable[[], tuple[Array, Options]]
"""Gives a request's pixels and options, or raises."""


class CpuDetector:
    """Gives each image of a batch a core of its own, and a lone image all of them.

    That is faster than stacking the batch, whose activations fall out of the cache. It also lets
    images of any shape share a batch, and keeps a failure to the image that caused it.
    """

    def __init__(self, directory: Path) -> None:
        manifest = Manifest.read(directory)
        graph, resize, batching = directory / GRAPH_FILE, manifest.resize, manifest.batching
        self._longest_side = max(resize.width, resize.height, resize.longest)
        cores = usable_cores()
        self._own_cores = math.ceil(cores / batching.instances)
        # Without batches, an instance's one image gets all of that instance's cores.
        self._lanes = min(self._own_cores, batching.max_batch)
        wide, narrow = min(cores, CORES_PER_IMAGE), self._own_cores // self._lanes
        load = partial(RUNTIMES[manifest.backend], graph, precision=manifest.precision)
        self._narrow = load(narrow, callers=self._lanes)
        self._wide = load(wide, shapes=_LONE_SHAPES) if wide > narrow else self._narrow
        self._wide_fits_own_cores = wide <= self._own_cores
        self._pool = ThreadPoolExecutor(self._lanes)
        self._busy_lock = graph.open("rb")

    @contextmanager
    def running(self, batch: Sequence[Job]) -> Iterator[list[Answer]]:
        """Yields, for each request, a call that returns its outputs or raises its error."""
        few = len(batch) <= max(1, self._lanes // 2)
        with self._marked_busy() as alone:
            if few and (alone or self._wide_fits_own_cores):
                yield [partial(self._run, self._wide, job) for job in batch]
            elif self._lanes == 1:
                yield [partial(self._run, self._narrow, job) for job in batch]
            else:
                yield [self._pool.submit(self._run, self._narrow, job).result for job in batch]

    def close(self) -> None:
        self._pool.shutdown()
        self._busy_lock.close()

    @contextmanager
    def _marked_busy(self) -> Iterator[bool]:
        """Says whether all other instances are idle. A busy one holds a lock on the graph."""
        alone = False
        with suppress(OSError):
            fcntl.flock(self._busy_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        with suppress(OSError):
            fcntl.flock(self._busy_lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            yield alone
        finally:
            with suppress(OSError):
                fcntl.flock(self._busy_lock, fcntl.LOCK_UN)

    def _run(self, runtime: Runtime, job: Job) -> dict[str, Array]:
        pixels, options = job()
        # Clients can reach this model directly, past the limits of the first step.
        if not all(0 < side <= self._longest_side for side in pixels.shape[1:3]):
            raise RequestError("These pixels are not of a size that the detector was built for.")
        floor = options.lowest_confidence
        if len(pixels) == 1:
            return {CANDIDATES: runtime(pixels, floor, options.lowest_mask_confidence)}
        return {CANDIDATES: np.concatenate([runtime(image[None], floor) for image in pixels])}
