"""MOTA and IDF1 of the tracker on MOTChallenge sequences, by motmetrics at an IoU of 0.5.

Each folder under SEQUENCES has a det.txt and a gt.txt. Every published detection counts.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import motmetrics
import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array
from boxcar.core.detections import Detections
from boxcar.core.options import Options
from boxcar.streams.stages.settings import Tracking
from boxcar.streams.stages.stage import Scene
from boxcar.streams.stages.tracking import Tracker

_SIZE = (640, 480)


def _rows(path: Path) -> Array:
    """Frame, id, x1, y1, x2, y2 and score, with the best score first."""
    rows = np.loadtxt(path, delimiter=",", usecols=range(7))
    rows[:, 4:6] += rows[:, 2:4]
    return rows[np.argsort(-rows[:, 6], kind="stable")]


def _tracked(folder: Path, step: int, fps: float, confidence: float) -> Any:
    given, truths = _rows(folder / "det.txt"), _rows(folder / "gt.txt")
    tracker, tally = Tracker(Tracking()), motmetrics.MOTAccumulator(auto_id=True)
    for frame in range(1, int(truths[:, 0].max()) + 1, step):
        rows, truth = given[given[:, 0] == frame].astype(np.float32), truths[truths[:, 0] == frame]
        ids, labels = np.zeros(len(rows), np.int32), np.full(len(rows), "person", object)
        found = Detections(rows[:, 2:6], rows[:, 6], ids, labels, _SIZE)
        scene = Scene(frame / fps, found, found.scores >= confidence)
        tracker(scene)
        ious = overlaps(truth[:, 2:6], scene.published.boxes)
        tally.update(
            truth[:, 1], scene.published_track_ids, np.where(ious >= 0.5, 1 - ious, np.nan)
        )
    return tally


def scores(
    sequences: Path, step: int, fps: float = 25, confidence: float = Options.confidence
) -> tuple[float, float, int]:
    """MOTA, IDF1 and id switches over all the sequences, on every `step`th frame."""
    folders = sorted(each.parent for each in sequences.glob("*/gt.txt"))
    tallies = [_tracked(folder, step, fps, confidence) for folder in folders]
    names = ["mota", "idf1", "num_switches"]
    table = motmetrics.metrics.create().compute_many(tallies, metrics=names, generate_overall=True)
    mota, idf1, switches = table.loc["OVERALL", names]
    return 100 * mota, 100 * idf1, int(switches)


@click.command(help=__doc__)
@click.argument("sequences", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--fps", default=25.0, show_default=True)
@click.option("--confidence", default=Options.confidence, show_default=True, help="The stream's.")
def main(sequences: Path, fps: float, confidence: float) -> None:
    click.echo("every  MOTA  IDF1  id switches")
    for step in (1, 2, 5, 10):
        mota, idf1, switches = scores(sequences, step, fps, confidence)
        click.echo(f"{step:5}{mota:6.1f}{idf1:6.1f}{switches:13}")


if __name__ == "__main__":
    main()
