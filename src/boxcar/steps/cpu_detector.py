"""The detector on a CPU."""

from __future__ import annotations

import fcntl
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from boxcar.core.arrays import Array, Outputs
from boxcar.core.contract import CANDIDATES, DETECTOR_TIMES, STAGE_MARK, step_name
from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.errors import RequestError
from boxcar.core.manifest import GRAPH_FILE, LOCK_FILE, Manifest
from boxcar.core.options import Options
from boxcar.steps.runtimes.registry import RUNTIMES
from boxcar.steps.runtimes.runtime import Runtime, usual_shapes

T = TypeVar("T")

_MAX_BACK_TO_BACK_SECONDS = 0.001  # a batch that follows the last so soon was already waiting

Job = Callable[[], tuple[Array, Options]]
"""Gives a request's pixels and options, or raises."""


def timed(found: Outputs, started: float, batch: int) -> Outputs:
    """A request's outputs with their times. Call it just after the inference."""
    times = np.array([(started, time.monotonic(), batch)] * len(found[CANDIDATES]))
    return found | {DETECTOR_TIMES: times}


class CpuDetector:
    """Runs the detector on a CPU. The detector step's entry calls `start` for each batch.

    Each image of a batch gets a core of its own, and a lone image gets all of them. So there are
    two runtimes: a narrow one with few threads that many images use at once, and a wide one.

    That is faster than stacking the batch, whose activations fall out of the cache. It also lets
    images of any shape share a batch, and keeps a failure to the image that caused it.
    """

    def __init__(self, directory: Path) -> None:
        manifest = Manifest.read(directory)
        graph, resize, batching = directory / GRAPH_FILE, manifest.resize, manifest.batching
        self._longest_side = max(resize.width, resize.height, resize.longest)
        self._smallest_whole_side = min(resize.width, resize.height) if resize.takes_windows else 0
        cores = usable_cores()
        own_cores = math.ceil(cores / batching.instances)
        # Without batches, an instance's one image gets all of that instance's cores.
        workers = min(own_cores, batching.max_batch)
        wide, narrow = min(cores, CORES_PER_IMAGE), own_cores // workers
        load, precision = RUNTIMES[manifest.backend].serving, manifest.precision
        self._narrow = load(graph, narrow, precision, workers, usual_shapes(resize))
        self._wide = self._narrow
        if wide > narrow:
            self._wide = load(graph, wide, precision, 1, (), self._narrow)
        shared_lock = _lock_of_pipeline(directory, manifest)
        self._wide_fits_own_cores = wide <= own_cores and not shared_lock
        self._workers = _Workers(workers)
        has_others = shared_lock or batching.instances > 1
        self._others = _Instances(shared_lock or directory / LOCK_FILE) if has_others else None
        self._free_since = -math.inf

    def start(self, batch: Sequence[Job]) -> list[Future[Outputs]]:
        had_waited = time.monotonic() - self._free_since < _MAX_BACK_TO_BACK_SECONDS
        is_small = len(batch) <= max(1, self._workers.count // 2)
        is_light_load = is_small and self._workers.idle and not had_waited
        # Triton's request objects must not outlive this call, so they are read now.
        batch = [_finished(job).result for job in batch]
        size = len(batch)
        alone = self._others is None or self._others.begin()
        if is_light_load and (alone or self._wide_fits_own_cores):
            futures = [_finished(partial(self._run, self._wide, job, size)) for job in batch]
        else:
            futures = self._workers.start(
                [partial(self._run, self._narrow, job, size) for job in batch]
            )
        if self._others:
            futures[-1].add_done_callback(self._others.end)
        self._free_since = time.monotonic()
        return futures

    def close(self) -> None:
        self._workers.close()
        if self._others:
            self._others.close()

    def _run(self, runtime: Runtime, job: Job, batch: int) -> Outputs:
        started = time.monotonic()
        pixels, options = job()
        # Without the ingress, clients can call this model directly, past the first step's limits.
        if len(pixels) != 1 or not all(0 < n <= self._longest_side for n in pixels.shape[1:3]):
            raise RequestError("These pixels are not of a size that the detector was built for.")
        # Windows change shape all the time, and would evict the shapes of whole images.
        is_window = max(pixels.shape[1:3]) < self._smallest_whole_side
        run = runtime.for_any_shape() if is_window else runtime
        found = run(pixels, options.lowest_confidence, options.lowest_mask_confidence)
        return timed(found, started, batch)


def _lock_of_pipeline(directory: Path, manifest: Manifest) -> Path | None:
    """The lock file that a pipeline's models share, as they share the cores. None for others."""
    name, is_stage, _ = directory.parent.name.partition(STAGE_MARK)
    first = directory.parent.with_name(step_name(name, "detector")) / directory.name
    lock = (first if is_stage else directory) / LOCK_FILE
    return lock if (is_stage or manifest.then) and lock.exists() else None


def _finished(work: Callable[[], T]) -> Future[T]:
    """Runs the work now, and returns its result or its error as a future."""
    future: Future[T] = Future()
    try:
        future.set_result(work())
    except Exception as error:  # noqa: BLE001  # its request is answered with it
        future.set_exception(error)
    return future


class _Instances:
    """Finds out whether the detector's other processes are idle. A busy one holds a shared lock."""

    def __init__(self, lock_file: Path) -> None:
        self._file = lock_file.open("rb")
        self._batches, self._counting = 0, threading.Lock()

    def begin(self) -> bool:
        """Marks this process as busy. Returns whether all the others are idle."""
        alone = False
        with self._counting:
            self._batches += 1
            with suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                alone = True
            with suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return alone

    def end(self, _: object) -> None:
        with self._counting, suppress(OSError):
            self._batches -= 1
            if not self._batches:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


class _Workers:
    """The threads that each run one image on the narrow runtime."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "lane")
        self._running: list[Future[Outputs]] = []

    @property
    def idle(self) -> bool:
        return all(future.done() for future in self._running)

    def start(self, work: Sequence[Callable[[], Outputs]]) -> list[Future[Outputs]]:
        """Starts the jobs. It returns once the last has begun, so Triton can send more."""
        begun = threading.Event()

        def last() -> Outputs:
            begun.set()
            return work[-1]()

        futures = [self._pool.submit(each) for each in (*work[:-1], last)]
        self._running = [*(each for each in self._running if not each.done()), *futures]
        begun.wait()
        return futures

    def close(self) -> None:
        self._pool.shutdown()
