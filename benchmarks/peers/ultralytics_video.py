"""Ultralytics' own `predict` on video files. Runs in its own environment.

Usage: ultralytics_video MODEL SIZE THREADS CONFIDENCE
"""

import sys
from collections.abc import Callable

from benchmarks.peers.jobs import Rows, answer_jobs
from benchmarks.peers.with_ultralytics import predictor


def load(model: str, size: str, threads: str, confidence: str) -> Callable[[bytes], Rows]:
    import torch

    predict = predictor(model, int(size), int(threads), float(confidence))

    def detect(path: bytes) -> Rows:
        """Each row starts with its frame's number."""
        torch.set_num_threads(1)  # Ultralytics raises it when it first predicts
        results = enumerate(predict(path.decode(), stream=True))
        return [[number, *row] for number, each in results for row in each.boxes.data.tolist()]

    return detect


if __name__ == "__main__":
    answer_jobs(lambda: load(*sys.argv[1:]), paths=True)
