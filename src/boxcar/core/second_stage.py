"""A second stage: one entry of a pipeline, whose model runs on the crop of each object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.options import folded

Crop = Literal["box", "corners", "face"]
Decoding = Literal["ctc", "slots", "attention"]
Gives = Literal["objects", "text", "vector"]

# With this parameter, a request skips the second stages, or also runs each on a blank crop.
STAGES_PARAMETER = "x-boxcar-stages"
SKIP_STAGES, TEST_STAGES = "skip", "test"
_NO_CLASS = -2  # no object has this id. One of an unknown class has -1
LABEL_SEPARATOR = ","  # between the classes of a value that has several


@dataclass(frozen=True)
class SecondStage:
    """Which objects an entry's model gets, how they are cropped, and what it adds to the answer."""

    key: str
    task: str
    gives: Gives
    parent: str | None = None
    """The key of the stage whose objects it gets. None for the first detector's."""
    classes: tuple[int, ...] = ()
    """The classes that it gets, by their ids in the pipeline's answers. It is empty for all."""
    crop: Crop = "box"
    margin: float = 0
    """Added on each side, as a share of the object's width or height."""
    min_size: float = 0
    """An object whose shorter side has fewer pixels is skipped."""
    max_crops: int = 512
    """For one request. Further objects are left out."""
    first_class: int = 0
    """With `labels`, the classes of the objects that it finds."""
    labels: tuple[str, ...] = ()
    every: float = 1
    """The seconds after which a tracked object is classified again."""
    threshold: float | None = None
    """For a multi-label classifier, the lowest score of a class that it reports."""
    shares: str | None = None
    """The key of an earlier stage whose model also computes this stage, as another head."""
    values: tuple[str, ...] = ()
    """The classes that it can give as a classifier. A reader that is alone has its characters."""
    phrases: tuple[str, ...] = ()
    """Behind a detector with text prompts, its `classes` by name, as their ids vary."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> SecondStage:
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})  # type: ignore[arg-type]

    def renumbered(self, labels: Sequence[str], phrases: Sequence[str]) -> SecondStage:
        """The stage with its class ids, when the first detector has `phrases` for its `labels`."""
        shift, wanted = len(phrases) - len(labels), set(map(folded, self.phrases))
        classes = tuple(each + shift for each in self.classes)
        if wanted:
            own = (class_id for class_id, each in enumerate(phrases) if folded(each) in wanted)
            classes = tuple(own) or (_NO_CLASS,)
        first_class = self.first_class + shift if self.gives == "objects" else self.first_class
        return replace(self, classes=classes, first_class=first_class)

    @property
    def model(self) -> str:
        """The key of the model that it runs."""
        return self.shares or self.key

    def is_for(self, class_ids: Array) -> Array:
        """A mask of the objects that have one of its classes."""
        return np.isin(class_ids, self.classes) if self.classes else np.ones(len(class_ids), bool)

    def wants(self, class_ids: Array, boxes: Array) -> Array:
        """A mask of the objects that it runs on: those of its classes that are large enough."""
        large = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= self.min_size
        return np.asarray(large & self.is_for(class_ids))


@dataclass(frozen=True)
class Head:
    """One stage's part of a model's candidates, which are the rows with these class ids."""

    first_class: int
    classes: int
    length: int = 0
    """The number of values in its vector."""
    ctc_steps: int = 0
    """The steps of a CTC reader at the usual width. Such a reader can be given a line in parts."""
    multi_label: bool = False

    @property
    def span(self) -> slice:
        """Its part of the model's labels."""
        return slice(self.first_class, self.first_class + self.classes)

    def rows_in(self, rows: Array) -> Array:
        ids = rows[:, 5] - self.first_class
        return np.asarray(rows[(rows[:, 4] > 0) & (ids >= 0) & (ids < self.classes)])
