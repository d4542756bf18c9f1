"""Fixed cameras' recordings with `motion`, against every frame and against Ultralytics' `predict`.

All VIDEOS play at once, with tracking, a zone and a line. `predict` runs in a process on each core,
on each video's first frames, as its rate does not depend on what they show. Needs redis-server.
"""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import click

import boxcar
from benchmarks.fixtures.harness import spread
from benchmarks.fixtures.matching import overlap_agreement, rows_by_frame
from benchmarks.fixtures.recordings import enlarged, play
from benchmarks.peers.contenders import workers
from benchmarks.speed.against_peers import peer_python, python_option
from boxcar.core.cores import usable_cores
from boxcar.core.manifest import Manifest

_PEER_FRAMES = 40
_PLACES = {
    "zones": {"middle": {"polygon": [[0.25, 0.25], [0.75, 0.25], [0.75, 1], [0.25, 1]]}},
    "lines": {
        "down": {"points": [[0.5, 0], [0.5, 1]]},
        "across": {"points": [[0, 0.6], [1, 0.6]]},
    },
}
_PATH = click.Path(exists=True, path_type=Path)

Events = Sequence[dict[str, Any]]


def counts_in(events: Events) -> str:
    """How many visits and crossings there were."""
    kinds = Counter(
        " ".join(filter(None, map(each.get, ("type", "zone", "line", "direction"))))
        for event in events
        for each in event.get("events", ())
    )
    return ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())) or "nothing"


def first_frames(video: Path, target: Path) -> Path:
    with av.open(str(video)) as opened:
        return enlarged(video, target, opened.streams.video[0].codec_context.height, _PEER_FRAMES)


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.argument("videos", nargs=-1, required=True, type=_PATH)
@python_option
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(model: Path, videos: list[Path], python: Path | None, rounds: int) -> None:
    python, cores = peer_python(python), usable_cores()
    with tempfile.TemporaryDirectory() as folder:
        root = boxcar.build(model, Path(folder, "repository"), device="cpu")
        manifest = Manifest.read(root / "detect/1")
        clips = [first_frames(each, Path(folder, f"{n}.mp4")) for n, each in enumerate(videos)]
        every_frame, rates = play(root, videos, **_PLACES), list[tuple[float, float]]()
        arguments = (model.absolute(), manifest.resize.width, 1, manifest.defaults.confidence)
        with workers(python, "ultralytics_video", arguments, cores, loops=True) as predict:
            predict(clips[:1] * cores, cores)
            for _ in range(rounds):
                gated = play(root, videos, motion=True, **_PLACES)
                rates.append((gated.rate, predict(clips * cores, cores).rate * _PEER_FRAMES))
    click.echo(f"Every frame: {every_frame.rate:.1f} frames a second")
    click.echo(f"With motion: {spread([ours for ours, _ in rates], 1)} frames a second")
    click.echo(f"  {spread([ours / theirs for ours, theirs in rates])} times predict on each core")
    for video, ours, whole in zip(videos, gated.events, every_frame.events, strict=True):
        alike, total = overlap_agreement(rows_by_frame([ours]), rows_by_frame([whole]))
        still = sum(event["still"] for event in ours)
        click.echo(f"{video.name}: {still} of {len(ours)} frames are still")
        click.echo(f"  {alike} of {total} confident boxes agree with every frame's")
        click.echo(f"  every frame: {counts_in(whole)}\n  with motion: {counts_in(ours)}")


if __name__ == "__main__":
    main()
