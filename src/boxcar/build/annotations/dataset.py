"""Ground truth, whichever format it came in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxcar.core.detections import coco_area
from boxcar.core.options import folded

# A body fills this share of its box, on average in COCO. Keypoint AP needs a body's area.
_BODY_SHARE = 0.53
_DETECTIONS_PER_OBJECT = 3  # leaves room for false ones that score above the last true one

Box = tuple[float, float, float, float]
Outline = list[list[float]] | dict[str, Any]


class Truth(NamedTuple):
    """One annotated object."""

    name: str
    box: Box
    """Left, top, width and height: in pixels, or for YOLO labels in fractions of the image."""
    area: float | None = None
    crowd: bool = False
    outline: Outline | None = None
    """Polygons of x, y, x, y... in the box's units, or COCO's compressed RLE."""
    keypoints: list[float] | None = None
    """x, y and visibility of each, in the box's units."""


@dataclass
class Sample:
    """One image and its annotated objects."""

    path: Path
    truths: list[Truth] = field(default_factory=list)
    size: tuple[int, int] | None = None
    """The image's width and height, if the annotations give them."""


@dataclass
class Dataset:
    """Annotated images. With `in_fractions`, their shapes are in fractions of each image."""

    samples: list[Sample]
    classes: list[str]
    in_fractions: bool = False

    @property
    def objects(self) -> list[Truth]:
        """All truths except the crowds, which are regions that AP ignores."""
        return [truth for sample in self.samples for truth in sample.truths if not truth.crowd]

    def max_detections(self, usual: int) -> int:
        """A `max_detections` that is high enough for the most crowded image."""
        most = max((len(sample.truths) for sample in self.samples), default=0)
        return max(usual, _DETECTIONS_PER_OBJECT * most)

    def max_scored(self, usual: int) -> int:
        """How many detections of one class in one image are scored.

        It is COCO's usual number, unless an image has more objects.
        """
        counts = (Counter(truth.name for truth in sample.truths) for sample in self.samples)
        most = max((count for each in counts for count in each.values()), default=0)
        return usual if most <= usual else _DETECTIONS_PER_OBJECT * most

    def in_pixels(self, truth: Truth, size: tuple[int, int]) -> list[float]:
        """A truth's box in pixels, clipped to the picture as a detection's is."""
        left, top, width, height = _scaled(truth.box, size if self.in_fractions else (1,))
        low, high = np.clip([(left, top), (left + width, top + height)], 0, size)
        return [*low.tolist(), *(high - low).tolist()]

    def as_coco(self, truth: Truth, size: tuple[int, int]) -> dict[str, Any]:
        """A truth as a COCO annotation, without its ids."""
        box, scale = self.in_pixels(truth, size), size if self.in_fractions else (1, 1)
        row: dict[str, Any] = {"bbox": box, "iscrowd": int(truth.crowd)}
        if isinstance(truth.outline, list):
            row["segmentation"] = [_scaled(polygon, scale) for polygon in truth.outline]
        elif truth.outline:
            row["segmentation"] = truth.outline
        if truth.keypoints is not None:
            row["keypoints"] = _scaled(truth.keypoints, (*scale, 1))
            row["num_keypoints"] = sum(seen > 0 for seen in truth.keypoints[2::3])
        share = _BODY_SHARE if "keypoints" in row and "segmentation" not in row else 1
        return row | {"area": truth.area or share * coco_area(row)}

    def classes_named(self, labels: Iterable[str]) -> dict[str, str]:
        """Maps each label to the dataset's class of that name. Case and spacing may differ."""
        by_folded = {folded(name): name for name in self.classes}
        return {
            label: label if label in self.classes else by_folded[folded(label)]
            for label in labels
            if folded(label) in by_folded
        }


def _scaled(values: Sequence[float], factors: Sequence[float]) -> list[float]:
    return [value * factor for value, factor in zip(values, cycle(factors))]


def box_around(numbers: Sequence[float]) -> Box:
    """Left, top, width and height around points x, y, x, y..."""
    left, top = min(numbers[::2]), min(numbers[1::2])
    return left, top, max(numbers[::2]) - left, max(numbers[1::2]) - top
