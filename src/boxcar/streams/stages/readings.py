"""What a pipeline's answer says of one object, with what it says of the object's parts."""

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
    """Yields one row for a stage that ran on these rows, and for each stage under it.

    An empty value says that none is seen. Nothing is yielded for a stage that skipped its object.
    """
    if stage.gives == "objects":
        ids = answer.class_ids - stage.first_class
        is_own = (ids >= 0) & (ids < len(stage.labels)) & np.isin(answer.parents, rows)  # type: ignore[arg-type]
        parts = np.flatnonzero(is_own)
        yield stage, _classes(answer.labels[parts], answer.scores[parts])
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
            yield stage, _classes(values, scores)
        else:
            has_text = values != ""
            yield stage, _lines(values[has_text], scores[has_text], answer.boxes[rows][has_text])


def _one(text: str, score: float) -> Attribute:
    return Attribute(np.array([text], object), np.array([score], np.float32))


def _classes(values: Array, scores: Array) -> Attribute:
    """Each class once, best first."""
    names = dict.fromkeys(filter(None, values[np.argsort(-scores, kind="stable")]))
    return _one(LABEL_SEPARATOR.join(names), scores.max(initial=0))


def _lines(texts: Array, scores: Array, boxes: Array) -> Attribute:
    """The texts as they would be read: from the top, and within a line from the left."""
    middles = (boxes[:, 1] + boxes[:, 3]) / 2
    lines, bottom = np.zeros(len(texts)), -np.inf
    for row in np.argsort(middles):
        bottom = boxes[row, 3] if middles[row] > bottom else bottom
        lines[row] = bottom
    each_once = {letters_of(text): text for text in texts[np.lexsort((boxes[:, 0], lines))]}
    return _one(" ".join(each_once.values()), scores.mean() if len(scores) else 0)
