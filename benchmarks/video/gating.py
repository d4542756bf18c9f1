"""What motion gating saves on a recording, and when a class is seen with it and without.

Needs redis-server.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import boxcar
from benchmarks.fixtures.recordings import play

_MAX_GAP = 1.5  # seconds within one visit


def visits(events: Sequence[dict[str, Any]], label: str) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for event in events:
        if any(each["label"] == label for each in event["detections"]):
            position = event["position"]
            if spans and position - spans[-1][1] <= _MAX_GAP:
                spans[-1] = (spans[-1][0], position)
            else:
                spans.append((position, position))
    return spans


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--label", default="person", show_default=True)
def main(model: Path, video: Path, label: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = boxcar.build(model, folder, device="cpu")
        for motion in (False, True):
            (events,), rate = play(root, [video], motion=motion)
            detected = sum(not event.get("still") for event in events)
            click.echo(f"motion: {motion}. {detected} of {len(events)} frames detected")
            click.echo(f"  {rate:.0f} events a second")
            click.echo("  " + ", ".join(f"{a:.1f} to {b:.1f}" for a, b in visits(events, label)))


if __name__ == "__main__":
    main()
