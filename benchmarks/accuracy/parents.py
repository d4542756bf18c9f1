"""How often a pipeline gives a face to the wrong person, by COCO's outlines.

PEOPLE is a COCO detector, and FACES a face detector. COCO holds images/ and instances_masks.json.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from faster_coco_eval import COCO

import boxcar
from benchmarks.fixtures.harness import Served
from boxcar.core.agreement import overlaps
from boxcar.vision.crops import bounds_of
from boxcar.vision.tasks.boxes import shared_areas

_PERSON, _SAME_PERSON = 1, 0.4


class Tally(NamedTuple):
    """The faces that were checked, and how many went to the wrong person."""

    faces: int
    """Those that lie on the outline of a person who was detected."""
    wrong: int
    wrong_by_smallest: int
    """If each went to the smallest box that holds it."""


def parents_of_faces(detect: Callable[[Path], boxcar.Detections], folder: Path) -> Tally:
    coco, outcomes = COCO(folder / "instances_masks.json"), []
    for image_id, image in coco.imgs.items():
        people = [
            a for a in coco.imgToAnns[image_id] if a["category_id"] == _PERSON and not a["iscrowd"]
        ]
        if not people:
            continue
        found = detect(folder / "images" / image["file_name"])
        assert found.parents is not None
        truths = np.array([each["bbox"] for each in people])
        truths[:, 2:] += truths[:, :2]
        ious = overlaps(truths, found.boxes) * (found.labels == "person")
        person_of = np.where(ious.max(axis=0) > _SAME_PERSON, ious.argmax(axis=0), -1)
        masks = [coco.annToMask(each) for each in people]
        areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(axis=1)
        for row in np.flatnonzero(found.parents >= 0):
            covered = [bounds_of(found.boxes[row], found.size).cut(each).mean() for each in masks]
            if max(covered) > 0.5 and (owner := np.argmax(covered)) in person_of:
                held = shared_areas(found.boxes[row], found.boxes) * (found.labels == "person")
                smallest = np.where(held >= 0.9 * held.max(), areas, np.inf).argmin()
                outcomes.append(person_of[[found.parents[row], smallest]] != owner)
    return Tally(len(outcomes), *np.sum(outcomes, axis=0).tolist())


_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("people", type=_PATH)
@click.argument("faces", type=_PATH)
@click.argument("coco", type=_PATH)
def main(people: Path, faces: Path, coco: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "faces.yaml")
        file.write_text(
            f"model: {people}\nthen:\n  face: {{model: {faces}, task: detect, for: person}}"
        )
        with Served(file) as served, boxcar.Client(served.url) as client:
            click.echo(parents_of_faces(client.detect, coco))


if __name__ == "__main__":
    main()
