"""What tracking, a zone, a line and collecting cost a stream, with a crowd in view.

An upright strip of VIDEO, which shows one object, is tiled twelve by three. Needs redis-server.
"""

from __future__ import annotations

import asyncio
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import av
import click
import numpy as np
import psutil

import boxcar
from benchmarks.fixtures.cameras import Redis
from benchmarks.fixtures.harness import Served, spread
from benchmarks.fixtures.recordings import change, statuses, streaming
from benchmarks.fixtures.traffic import wait_for
from boxcar.client.description import Description
from boxcar.streams.detector_access import Answer
from boxcar.streams.event_store.retention import Retention
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.intake import Taken
from boxcar.streams.publisher import Publisher
from boxcar.streams.reporter import Outputs, Reporter, Result
from boxcar.streams.sources.source import Source
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.store import Folder
from boxcar.streams.stores.training_frames import TrainingFrames
from boxcar.streams.stream import Stream
from boxcar.vision.video.frame import Frame

_COLUMNS, _ROWS, _FRAMES, _FPS, _PARTS = 12, 3, 100, 10, 5
_STAGES: dict[str, Any] = {
    "zones": {"left": {"polygon": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], "dwell": 3}},
    "lines": {"middle": {"points": [[0, 0.5], [1, 0.5]]}},
    "collect": {"unsure": True},
}


def crowd(source: Path, target: Path, strip: tuple[float, float]) -> Path:
    """Writes a 1080p video of tiles. Each tile is one frame ahead of the one before."""
    with av.open(str(source)) as one, av.open(str(target), "w") as many:
        stream = many.add_stream("libx264", _FPS, {"preset": "superfast"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = 1920, 1080
        width = round(1920 / _COLUMNS / (strip[1] - strip[0]))
        columns = np.arange(1920 // _COLUMNS) + round(strip[0] * width)
        tiles: list[Any] = [
            frame.to_ndarray(width=width, height=1080 // _ROWS, format="rgb24")[:, columns]
            for frame in islice(one.decode(video=0), _FRAMES + _COLUMNS * _ROWS)
        ]
        for start in range(_FRAMES):
            rows = [np.hstack(tiles[start + _COLUMNS * row :][:_COLUMNS]) for row in range(_ROWS)]
            many.mux(stream.encode(av.VideoFrame.from_ndarray(np.vstack(rows), format="rgb24")))
        many.mux(stream.encode(None))
    return target


def cpu_seconds(server: Served) -> Counter[str]:
    used: dict[str, float] = {"detector": 0, "rest": 0}
    for process in server.descendants():
        is_detector = "_detector/" in " ".join(process.cmdline())
        used["detector" if is_detector else "rest"] += sum(process.cpu_times()[:2])
    return Counter(used)


def cost_of(server: Served, number: int) -> Counter[str]:
    before = cpu_seconds(server)
    change(server, str(number), {"paused": False})
    while statuses(server)[number]["published"] < _FRAMES:
        time.sleep(0.5)
    return cpu_seconds(server) - before


def compare_cpu(repository: Path, video: Path, rounds: int) -> None:
    plain = {"source": str(video), "paused": True}
    streams = [plain, *[plain, plain | _STAGES] * rounds]  # the first warms the server
    with Redis() as store, streaming(repository, streams, store) as server:
        costs = [cost_of(server, number) for number in range(len(streams))]
        wait_for(lambda: not any(status["pending"] for status in statuses(server)))
        in_view = statistics.mean(len(event["detections"]) for event in store.events("1"))
    pairs = list(zip(costs[1::2], costs[2::2], strict=True))
    click.echo(f"{in_view:.1f} objects in view")
    click.echo(f"ms a frame, plain: {spread([1e3 * a.total() / _FRAMES for a, _ in pairs], 1)}")
    click.echo(f"with stages, over plain: {spread([b.total() / a.total() for a, b in pairs], 3)}")
    # The detector does the same work in both, so it shows how the machine's speed has drifted.
    steadied = [b.total() / b["detector"] / (a.total() / a["detector"]) for a, b in pairs]
    click.echo(f"the same, with the detector's time as the clock: {spread(steadied, 3)}")


async def follow_memory(
    seen: Sequence[boxcar.Detections], description: Description, video: Path, frames: int
) -> None:
    """Replays real answers through all that follows the detector, with snapshots too."""
    with av.open(str(video)) as container:
        frame = Frame(next(container.decode(video=0)).reformat(640, 360), 1)
    given = {"id": "crowd", "source": "rtsp://camera/main", "snapshots": True} | _STAGES
    quota = 16 * 2**20
    snapshots = Snapshots(Folder(video.with_name("snapshots"), quota))
    collected = TrainingFrames(Folder(video.with_name("collected"), quota))
    publisher = Publisher([], EventStore(video.with_name("events.sqlite3"), Retention(1, quota)))
    await publisher.open()
    reporter = Reporter(
        Stream.of(given, Source.of_network), Outputs(publisher, snapshots, collected)
    )
    frame_plan = reporter.pipeline.frame_plan(description)
    assert frame_plan.thresholds is not None
    for number in range(frames):
        lap, index = divmod(number, len(seen))
        found = seen[index][: 0 if lap % 3 == 0 else None]  # so that tracks end and begin
        result = Result(Answer(found, "detect", 1), frame_plan)
        with reporter.reporting(Taken(frame, number, time.time(), number / _FPS), result, False):
            pass
        await asyncio.sleep(0)
        if (number + 1) % (frames // _PARTS) == 0:
            await asyncio.gather(snapshots.close(), collected.close())
            visits = reporter.status()["zones"]["left"]["entered"]
            mebibytes = psutil.Process().memory_info().rss / 2**20
            click.echo(f"{number + 1} frames, {visits} visits: {mebibytes:.1f} MiB")
    await publisher.close()


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--strip", nargs=2, default=(0.47, 0.71), show_default=True, help="Its sides, from 0 to 1."
)
@click.option("--rounds", default=7, show_default=True)
@click.option("--frames", default=100_000, show_default=True, help="For the memory.")
def main(model: Path, video: Path, strip: tuple[float, float], rounds: int, frames: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        repository = boxcar.build(model, Path(folder, "repository"), device="cpu")
        tiled = crowd(video, Path(folder, "crowd.mp4"), strip)
        if rounds:
            compare_cpu(repository, tiled, rounds)
        if not frames:
            return
        with Served("--repository", repository) as server, boxcar.Client(server.url) as client:
            with av.open(str(tiled)) as container:
                pictures = (each.to_ndarray(format="rgb24") for each in container.decode(video=0))
                seen = [client.detect(picture, confidence=0.1) for picture in pictures]
            description = client._describe()
        asyncio.run(follow_memory(seen, description, tiled, frames))


if __name__ == "__main__":
    main()
