"""Ground truth, whichever format it came in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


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
