"""Recordings as streams, against their limit and against Ultralytics' `predict`.

Each of VIDEOS is enlarged to 1080p and to 4K, and played twice over. Needs redis-server.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.harness import spread
from benchmarks.fixtures.matching import Row, overlap_agreement, rows_by_frame
from benchmarks.fixtures.recordings import Played, enlarged, play
from benchmarks.peers.contenders import workers
from benchmarks.peers.jobs import Rows
from benchmarks.speed.against_peers import peer_python, python_option
from boxcar.core.cores import usable_cores
from boxcar.core.manifest import Manifest

_FRAMES = {1080: 200, 2160: 100}
_PATH = click.Path(exists=True, path_type=Path)


def shared_objects(played: Played, theirs: Sequence[Rows]) -> str:
    """Of each side's boxes, those that the other has in the same frame."""
    ours = rows_by_frame(played.events)
    others: dict[str, list[Row]] = {key: [] for key in ours}
    for video, rows in enumerate(theirs):
        for frame, *box, score, class_id in rows:
            others[f"{video} {frame}"].append([class_id, score, *box])
    return "{} of {}".format(*overlap_agreement(ours, others))


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.argument("videos", nargs=-1, required=True, type=_PATH)
@python_option
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(model: Path, videos: list[Path], python: Path | None, rounds: int) -> None:
    model, cores = model.absolute(), usable_cores()
    python = peer_python(python)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root = boxcar.build(model, scratch / "repository", device="cpu")
        manifest = Manifest.read(root / "detect/1")
        runtime = manifest.backend.replace("openvino", "openvino-static")
        size, confidence = manifest.resize.width, manifest.defaults.confidence
        peer = "ultralytics_video"
        starts = {
            "limit": workers(
                Path(sys.executable),
                "video_limit",
                (model, runtime, root / "detect/1"),
                cores,
                loops=True,
            ),
            "predict": workers(python, peer, (model, size, cores, confidence), 1, loops=True),
            "predict on each core": workers(
                python, peer, (model, size, 1, confidence), cores, loops=True
            ),
        }
        others = {name: stack.enter_context(start) for name, start in starts.items()}
        for height, frames in _FRAMES.items():
            made = [enlarged(v, scratch / f"{n}.mp4", height, frames) for n, v in enumerate(videos)]
            rates: dict[str, list[float]] = defaultdict(list)
            theirs = [run(made, cores) for run in others.values()][1].found  # it warms them too
            for _ in range(rounds):
                played = play(root, made * 2)
                rates["boxcar"].append(played.rate)
                for name, run in others.items():
                    rates[name].append(run(made, cores).rate * frames)
            click.echo(f"{height}p: the same objects: {shared_objects(played, theirs * 2)}")
            for name, figures in rates.items():
                ratios = [
                    ours / other for ours, other in zip(rates["boxcar"], figures, strict=True)
                ]
                rate = statistics.median(figures)
                click.echo(
                    f"  {name:22}{rate:6.1f} frames a second; boxcar over it: {spread(ratios)}"
                )


if __name__ == "__main__":
    main()
