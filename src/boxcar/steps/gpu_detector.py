"""The detector on a GPU, in a Triton that has no backend of its own for that."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array, Outputs
from boxcar.core.cache import locked
from boxcar.core.contract import PIXELS
from boxcar.core.errors import RequestError
from boxcar.core.manifest import GRAPH_FILE, LOCK_FILE, Manifest
from boxcar.steps.cpu_detector import Job, timed
from boxcar.steps.runtimes.onnxruntime_gpu import planned_session
from boxcar.steps.runtimes.runtime import warm_up_batches


class GpuDetector:
    """Runs the images of all the requests in a batch as one tensor.

    Each instance of the detector's step has one, which holds an ONNX Runtime session on that
    instance's GPU. The step calls `start` with each batch that Triton gives it, one at a time.
    """

    def __init__(self, directory: Path, instance: str) -> None:
        manifest = Manifest.read(directory)
        self._max_batch = manifest.batching.max_batch
        self._image_shape = (manifest.resize.height, manifest.resize.width, 3)
        # Instances start together, and share the engine's files.
        with locked(directory / LOCK_FILE):
            self._session = planned_session(directory / GRAPH_FILE, instance)
            self._outputs = [each.name for each in self._session.get_outputs()]
            for batch in warm_up_batches(self._max_batch):
                self._run(np.zeros((batch, *self._image_shape), np.uint8))

    def start(self, batch: Sequence[Job]) -> list[Future[Outputs]]:
        """Runs the batch. The futures are all done when it returns."""
        futures = [Future[Outputs]() for _ in batch]
        images, started = {}, time.monotonic()
        for future, job in zip(futures, batch, strict=True):
            try:
                images[future] = self._checked(job()[0])
            except RequestError as error:
                future.set_exception(error)
        try:
            found = self._run_together(list(images.values()))
        except Exception as error:  # noqa: BLE001  # each request is answered with it
            for future in images:
                future.set_exception(error)
        else:
            for future, outputs in zip(images, found, strict=True):
                future.set_result(timed(outputs, started, len(batch)))
        return futures

    def close(self) -> None:
        del self._session

    def _checked(self, pixels: Array) -> Array:
        if pixels.shape[1:] != self._image_shape or not len(pixels):
            raise RequestError("These pixels are not of a size that the detector was built for.")
        return pixels

    def _run_together(self, requests: Sequence[Array]) -> list[Outputs]:
        if not requests:
            return []
        stacked = requests[0] if len(requests) == 1 else np.concatenate(requests)
        # A batch can exceed the limit: while two versions run, Triton uses the newer one's.
        starts = range(0, len(stacked), self._max_batch)
        runs = [self._run(stacked[at : at + self._max_batch]) for at in starts]
        whole = {name: np.concatenate([run[name] for run in runs]) for name in self._outputs}
        bounds = pairwise(accumulate(map(len, requests), initial=0))
        return [{name: each[start:end] for name, each in whole.items()} for start, end in bounds]

    def _run(self, pixels: Array) -> Outputs:
        values = self._session.run(None, {PIXELS: pixels})
        return dict(zip(self._outputs, values, strict=True))
