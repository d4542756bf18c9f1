"""Ground truth, whichever format it came in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from boxcar.core.options import folded

_BODY_SHARE = 0.53  # of its box, on average in COCO. Keypoint AP measures by a body's area


class Truth(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    """Left, top, width and height: in pixels, or for YOLO labels in fractions of the image."""
    area: float | None = None
    crowd: bool = False
    outline: list[list[float]] | dict[str, Any] | None = None
    """Polygons of x, y, x, y... in the box's units, or COCO's RLE."""
    keypoints: list[float] | None = None
    """x, y and visibility of each, in the box's units."""


@dataclass
class Sample:
    path: Path
    truths: list[Truth] = field(default_factory=list)
    size: tuple[int, int] | None = None
    """As the annotations give it."""


@dataclass
class Dataset:
    samples: list[Sample]
    classes: list[str]
    in_fractions: bool = False

    def in_pixels(self, truth: Truth, size: tuple[int, int]) -> list[float]:
        return _scaled(truth.box, size if self.in_fractions else (1,))

    def as_coco(self, truth: Truth, size: tuple[int, int]) -> dict[str, Any]:
        """All of an annotation but its ids."""
        box, scale = self.in_pixels(truth, size), size if self.in_fractions else (1, 1)
        row: dict[str, Any] = {
            "bbox": box,
            "area": truth.area or box[2] * box[3],
            "iscrowd": int(truth.crowd),
        }
        if isinstance(truth.outline, list):
            row["segmentation"] = [_scaled(polygon, scale) for polygon in truth.outline]
        elif truth.outline:
            row["segmentation"] = truth.outline
        if truth.keypoints is not None:
            row["keypoints"] = _scaled(truth.keypoints, (*scale, 1))
            row["num_keypoints"] = sum(seen > 0 for seen in truth.keypoints[2::3])
            row["area"] = truth.area or _BODY_SHARE * box[2] * box[3]
        return row

    def classes_named(self, labels: Iterable[str]) -> dict[str, str]:
        """The class for each label that has one. Case and spacing may differ."""
        by_folded = {folded(name): name for name in self.classes}
        return {
            label: label if label in self.classes else by_folded[folded(label)]
            for label in labels
            if folded(label) in by_folded
        }


def _scaled(values: Sequence[float], factors: Sequence[float]) -> list[float]:
    return [value * factor for value, factor in zip(values, cycle(factors))]
