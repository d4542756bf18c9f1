"""Ground truth, whichever format it came in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from boxcar.core.options import folded


class Truth(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    """Left, top, width and height: in pixels, or for YOLO labels in fractions of the image."""
    area: float | None = None
    crowd: bool = False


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
        scale = size * 2 if self.in_fractions else (1,) * 4
        return [side * factor for side, factor in zip(truth.box, scale, strict=True)]

    def classes_named(self, labels: Iterable[str]) -> dict[str, str]:
        """The class for each label that has one. Case and spacing may differ."""
        by_folded = {folded(name): name for name in self.classes}
        return {
            label: label if label in self.classes else by_folded[folded(label)]
            for label in labels
            if folded(label) in by_folded
        }
