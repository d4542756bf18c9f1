"""Extracts one object's attributes from a pipeline's answer, with those of the object's parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.attributes import Attribute
from boxcar.core.detections import Detections
from boxcar.core.second_stage import LABEL_SEPARATOR, SecondStage
from boxcar.streams.stages.values import letters_of


def readings_of(
    answer: Detections, rows: Array, stage: SecondStage, stages: Sequence[SecondStage]
) -> Iterator[tuple[SecondStage, Attribute]]:
    """Yields the attribute that `stage` gave for these rows, and those of the stages under it.

    Each has one row. An empty value means that nothing was found. Nothing is yielded for a stage
    that skipped the object.
    """
    if stage.gives == "objects":
        ids = answer.class_ids - stage.first_class
        is_own = (ids >= 0) & (ids < len(stage.labels)) & np.isin(answer.parents, rows)  # type: ignore[arg-type]
        parts = np.flatnonzero(is_own)
        yield stage, _joined_classes(answer.labels[parts], answer.scores[parts])
        for each in (each for each in stages if each.parent == stage.key):
            wanted = parts[each.wants(answer.class_ids[parts], answer.boxes[parts])]
            if len(wanted) or not each.is_for(answer.class_ids[parts]).any():
                yield from readings_of(answer, wanted, each, stages)
    elif stage.key in answer.attributes:
        values, scores = answer.attributes[stage.key].rows(rows)
        if scores is None:
            if len(rows):  # the best part comes first
                yield stage, Attribute(values[:1])
        elif stage.task != "read":
            yield stage, _joined_classes(values, scores)
        else:
            has_text = values != ""
            boxes = answer.boxes[rows][has_text]
            yield stage, _joined_texts(values[has_text], scores[has_text], boxes)


def _single_row(text: str, score: float) -> Attribute:
    return Attribute(np.array([text], object), np.array([score], np.float32))


def _joined_classes(values: Array, scores: Array) -> Attribute:
    """Joins class names into one value, with each name once and the best first."""
    names = dict.fromkeys(filter(None, values[np.argsort(-scores, kind="stable")]))
    return _single_row(LABEL_SEPARATOR.join(names), scores.max(initial=0))


def _joined_texts(texts: Array, scores: Array, boxes: Array) -> Attribute:
    """Joins texts into one value, in reading order: from the top, and then from the left."""
    middles = (boxes[:, 1] + boxes[:, 3]) / 2
    lines, bottom = np.zeros(len(texts)), -np.inf
    for row in np.argsort(middles):
        if middles[row] > bottom:  # a new line starts
            bottom = boxes[row, 3]
        lines[row] = bottom
    each_once = {letters_of(text): text for text in texts[np.lexsort((boxes[:, 0], lines))]}
    return _single_row(" ".join(each_once.values()), scores.mean() if len(scores) else 0)
