"""A video's limit: FFmpeg decodes and scales each frame, and the bare runtime runs a ready tensor.

Usage: video_limit MODEL RUNTIME MANIFEST_FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from benchmarks.peers.bare import bare_runtime
from benchmarks.peers.jobs import Rows, answer_jobs
from boxcar.core.manifest import Manifest


def load(model: str, runtime: str, folder: str) -> Callable[[bytes], Rows]:
    run, resize = bare_runtime(runtime, model, 1), Manifest.read(Path(folder)).resize
    scaler = VideoReformatter()

    def work(path: bytes) -> Rows:
        with av.open(path.decode()) as container:
            codec = container.streams.video[0].codec_context
            codec.thread_count, placed = 1, resize.place(codec.width, codec.height)
            shape = (1, 3, placed.canvas_height, placed.canvas_width)
            tensor = np.random.default_rng(0).random(shape, np.float32)
            for frame in container.decode(video=0):
                scaler.reformat(frame, placed.width, placed.height, "rgb24", threads=1)
                run(tensor)
        return []

    return work


if __name__ == "__main__":
    answer_jobs(lambda: load(*sys.argv[1:]), paths=True)
