"""The limit: JPEG decoding, and the bare runtime on tensors that are ready.

Usage: limit MODEL RUNTIME THREADS MANIFEST_FOLDER
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers.bare import bare_runtime
from benchmarks.peers.jobs import Rows, answer_jobs
from boxcar.core.arrays import Array
from boxcar.core.manifest import Manifest


def load(model: str, runtime: str, threads: str, folder: str) -> Callable[[bytes], Rows]:
    cv2.setNumThreads(1)
    run, manifest = bare_runtime(runtime, model, int(threads)), Manifest.read(Path(folder))

    @cache
    def ready(width: int, height: int) -> Array:
        random = np.random.default_rng(0)
        if manifest.precision == "int8":  # only the built graph is quantised, and it takes pixels
            return random.integers(0, 256, (1, height, width, 3), np.uint8)
        return random.random((1, 3, height, width), np.float32)

    def work(image: bytes) -> Rows:
        height, width = np.shape(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR))[:2]
        placed = manifest.resize.place(width, height)
        run(ready(placed.canvas_width, placed.canvas_height))
        return []

    return work


if __name__ == "__main__":
    answer_jobs(lambda: load(*sys.argv[1:]))
