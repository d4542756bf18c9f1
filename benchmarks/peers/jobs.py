"""A worker's side of the comparison. It reads jobs and prints timings, as lines of JSON.

It runs in the peers' environment, so it imports only the standard library.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

Rows = list[list[float]]
"""x1, y1, x2, y2, score, class id."""

IOU, MAX_DETECTIONS = 0.7, 300


def answer_jobs(load: Callable[[], Callable[[bytes], Rows]], paths: bool = False) -> None:
    """With `paths`, the worker gets each file's name in place of its content."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not pass for a reply
    detect = load()
    read = cache(lambda file: os.fsencode(file) if paths else Path(file).read_bytes())

    def timed(image: bytes) -> tuple[float, Rows]:
        started = time.perf_counter()
        rows = detect(image)
        return time.perf_counter() - started, rows

    for line in sys.stdin:
        job = json.loads(line)
        images = [read(file) for file in job["files"]]
        with ThreadPoolExecutor(job["clients"]) as pool:
            started = time.perf_counter()
            answers = list((pool.map if job["clients"] > 1 else map)(timed, images))
            seconds = time.perf_counter() - started
        print(json.dumps({"seconds": seconds, "answers": answers}), file=replies, flush=True)
