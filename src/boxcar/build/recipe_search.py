"""Choosing channel order, normalisation and resize by AP, as photos alone cannot."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxcar.build.annotations.dataset import Dataset
from boxcar.build.export_detections import detected
from boxcar.build.labels import NO_SOURCE, Labels
from boxcar.build.samples import picture_in
from boxcar.core.agreement import overlaps
from boxcar.core.arrays import ChannelOrder
from boxcar.core.detections import Detections
from boxcar.core.errors import ModelError, needs_extra
from boxcar.core.geometry import ResizeMode
from boxcar.core.options import Options
from boxcar.families.analysis import Analysis
from boxcar.families.family import NORMALISATIONS, Open, Recipe
from boxcar.families.reading import Reading
from boxcar.vision.tasks.boxes import Boxes

log = logging.getLogger(__name__)

_ORDERS: tuple[ChannelOrder, ...] = ("rgb", "bgr")
_MODES: tuple[ResizeMode, ...] = ("letterbox", "top-left", "stretch")
_OPTIONS = Options(confidence=0.001, iou=0.7, max_detections=100, masks=False)
_MIN_AP = 5  # under this, the annotations are hardly of the model's objects
# A recipe must gain this share of AP, divided by the root of the number of objects, to win. A
# resize needs more, because it moves every box and so varies more by luck.
_INPUT_MARGIN, _RESIZE_MARGIN = 0.5, 1.5
# An id is given a class if this share of its confident boxes lie on that class.
_MIN_PRECISION = 0.3


class Tried(NamedTuple):
    """One recipe and its AP: a row of the table that the build prints."""

    input: str
    resize: str
    ap: float
    chosen: bool


def best_by_ap(
    analysis: Analysis, dataset: Dataset, labels: Labels
) -> tuple[Analysis, list[Tried]]:
    """Tries other inputs, and then other resizes. Only a clearly better AP changes the recipe."""
    search = _Search(analysis, dataset, labels)
    overrides, recipe = analysis.family.export.overrides, analysis.recipe
    orders = [recipe] if overrides.channel_order else [*map(recipe.in_order, _ORDERS)]
    if not overrides.sets_scale:
        # A scale that the photos confirmed needs no more proof.
        scales = {recipe.is_scaled} if analysis.verdict.consistency else {True, False}
        normalisations = [each for each in NORMALISATIONS if each.is_scaled in scales]
        orders += [ordered.normalised_as(each) for ordered in orders for each in normalisations]
    recipe = search.best_of(recipe, orders, _INPUT_MARGIN)
    if not (overrides.resize or analysis.family.export.inner_size):
        recipe = search.best_of(
            recipe, [replace(recipe, resize=mode) for mode in _MODES], _RESIZE_MARGIN
        )

    table = [
        Tried(each.input_text(), each.resize, ap, each == recipe)
        for each, ap in sorted(search.aps.items(), key=lambda pair: -pair[1])
    ]
    if table[0].ap < _MIN_AP:
        log.warning(
            "No recipe reaches an AP of %d on the annotations, so they choose nothing. Check that "
            "they are of this model's objects, and that --labels names its classes alike.",
            _MIN_AP,
        )
        return analysis, table
    if not table[0].chosen:
        log.info("The best AP is within luck of the chosen one. More photos would separate them.")
    verdict = analysis.verdict._replace(reading=Reading(analysis.family, recipe))
    chosen: set[Open] = {"resize", "channel order", "mean"}
    return replace(analysis, verdict=verdict, assumed=analysis.assumed - chosen), table


class _Search:
    """Scores recipes on the dataset, and keeps each one's AP."""

    def __init__(self, analysis: Analysis, dataset: Dataset, labels: Labels) -> None:
        self._analysis, self._dataset, self._labels = analysis, dataset, labels
        self._objects = sum(len(sample.truths) for sample in dataset.samples)
        self._class_of: dict[str, str] = {}
        self.aps: dict[Recipe, float] = {}
        if labels.source != NO_SOURCE or all(name.isdecimal() for name in dataset.classes):
            self._class_of = dataset.classes_named(labels.names) or {
                name: str(class_id)
                for class_id, name in enumerate(labels.names)
                if str(class_id) in dataset.classes
            }
            if not self._class_of:
                raise ModelError(
                    f"none of its classes ({', '.join(labels.names[:3])}, ...) is named as an "
                    f"annotated one ({', '.join(dataset.classes[:3])}, ...). Pass --labels."
                )

    def best_of(self, usual: Recipe, others: Sequence[Recipe], margin: float) -> Recipe:
        with needs_extra("eval"):
            from boxcar.build.annotations.scoring import score

        recipes = list(dict.fromkeys([usual, *map(self._analysis.inputs.suited, others)]))
        untried = [recipe for recipe in recipes if recipe not in self.aps]
        log.info("Trying %d recipes on %d photos.", len(untried), len(self._dataset.samples))
        found = {recipe: self._found_with(recipe) for recipe in untried}
        self._class_of = self._class_of or _classes_by_overlap(self._dataset, [*found.values()])
        for recipe, each in found.items():
            scores = score(self._dataset, each, self._class_of, Boxes()) if self._class_of else None
            self.aps[recipe] = (scores and scores.overall["AP"]) or 0.0
        best = max(recipes, key=lambda recipe: self.aps[recipe])
        needed = max(_MIN_AP, self.aps[usual] * (1 + margin / math.sqrt(self._objects)))
        return best if self.aps[best] >= needed else usual

    def _found_with(self, recipe: Recipe) -> list[Detections]:
        reading = Reading(self._analysis.family, recipe)
        resize = replace(reading.resize, rectangular=False)
        pictures = (picture_in(sample.path, resize) for sample in self._dataset.samples)
        limit = self._dataset.max_detections(_OPTIONS.max_detections)
        options = replace(_OPTIONS, max_detections=limit)
        return [
            detected(self._analysis, reading, resize, picture, self._labels.names, options)
            for picture in pictures
        ]


def _classes_by_overlap(dataset: Dataset, runs: list[list[Detections]]) -> dict[str, str]:
    """For a model with no names, gives each annotated class to the id that most often covers it."""
    votes: Counter[tuple[str, str]] = Counter()
    boxes: Counter[str] = Counter()
    for found in runs:
        for sample, detections in zip(dataset.samples, found, strict=True):
            confident = np.flatnonzero(detections.scores >= 0.3)
            boxes.update(detections.labels[confident])
            if not (sample.truths and len(confident)):
                continue
            truths = np.array([dataset.in_pixels(each, detections.size) for each in sample.truths])
            truths[:, 2:] += truths[:, :2]
            pairs = np.argwhere(overlaps(detections.boxes[confident], truths) > 0.5)
            votes.update((detections.labels[confident[i]], sample.truths[j].name) for i, j in pairs)
    class_of: dict[str, str] = {}
    for (label, name), count in votes.most_common():
        taken = label in class_of or name in class_of.values()
        if not taken and count >= _MIN_PRECISION * boxes[label]:
            class_of[label] = name
    return class_of
