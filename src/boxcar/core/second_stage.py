"""A second stage: one model of a pipeline, which looks at the crop of each object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.errors import RequestError

Crop = Literal["box", "corners"]
Gives = Literal["objects", "text", "vector"]

# With this parameter, a request tells the second stages what to look at in place of the objects
# that are found. Its value is one of the two words below, or one `GivenObject`.
LOOK_AT_PARAMETER = "x-boxcar-look-at"
NOTHING, TEST_CROPS = "nothing", "test-crops"


@dataclass(frozen=True)
class SecondStage:
    key: str
    task: str
    gives: Gives
    parent: str | None = None
    """The key of the stage whose objects it looks at. None for the first detector's."""
    classes: tuple[int, ...] = ()
    """The classes to look at, by their ids in the pipeline's answers. It is empty for all."""
    crop: Crop = "box"
    margin: float = 0
    """Added on each side, as a share of the object's width or height."""
    min_size: float = 0
    """An object whose shorter side has fewer pixels is not looked at."""
    max_crops: int = 512
    """For one request. Further objects are left out."""
    first_class: int = 0
    """With `labels`, the classes of the objects that it finds."""
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> SecondStage:
        return cls(**{**stored, **{key: tuple(stored[key]) for key in ("classes", "labels")}})

    def wants(self, class_ids: Array, boxes: Array) -> Array:
        """Which of its parent's objects it looks at."""
        large = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= self.min_size
        return np.asarray(large & np.isin(class_ids, self.classes) if self.classes else large)


class GivenObject(NamedTuple):
    """An object that a client found in an earlier answer, as a stream does for a track."""

    class_id: int
    box: Array
    corners: Array
    """[4, 2]."""

    def __str__(self) -> str:
        numbers = (self.class_id, *self.box, *self.corners.ravel())
        return ",".join(f"{number:.2f}" for number in numbers)

    @classmethod
    def parse(cls, text: str) -> GivenObject:
        try:
            numbers = [float(part) for part in text.split(",", 13)]
        except ValueError:
            numbers = []
        if len(numbers) != 13 or not all(abs(number) < 2**20 for number in numbers):
            raise RequestError(f"{LOOK_AT_PARAMETER} takes a class id, a box and four corners.")
        values = np.array(numbers, np.float32)
        return cls(int(numbers[0]), values[1:5], values[5:].reshape(4, 2))
