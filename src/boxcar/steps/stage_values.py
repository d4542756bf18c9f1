"""From the candidates of a model that finds no objects to each crop's value."""

from collections.abc import Sequence

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.attributes import Attribute
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import LABEL_SEPARATOR, SecondStage
from boxcar.steps.text_reading import Place, text_of

Answers = Sequence[tuple[Array, Place]]
"""The candidates for each input that one crop became."""


def values_of(stage: SecondStage, model: Manifest, crops: Sequence[Answers]) -> Attribute:
    head = model.heads[stage.key]
    if stage.gives == "vector":
        vectors = np.zeros((len(crops), head.length), np.float32)
        for vector, ((candidates, _), *_) in zip(vectors, crops, strict=True):
            vector[:] = head.rows_in(candidates)[:, BOX_COLUMNS:][:, : head.length].sum(axis=0)
        vectors[~np.isfinite(vectors).all(axis=1)] = 0
        return Attribute(unit_length(vectors) if stage.task == "embed" else vectors)
    if stage.task == "read":
        texts = [text_of(answers, model.resize, head, model.labels) for answers in crops]
    else:
        texts = [_classes_in(head.rows_in(each[0][0]), stage, model.labels) for each in crops]
    scores = np.array([score for _, score in texts], np.float32)
    return Attribute(np.array([text for text, _ in texts], object), scores)


def unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


def reported_classes(rows: Array, stage: SecondStage) -> Array:
    """The row of the best class, or those of all that pass the stage's threshold."""
    return rows[:1] if stage.threshold is None else rows[rows[:, 4] >= stage.threshold]


def _classes_in(rows: Array, stage: SecondStage, labels: Sequence[str]) -> tuple[str, float]:
    """The names of the classes that it reports, with the best one's score."""
    rows = reported_classes(rows, stage)
    names = dict.fromkeys(labels[int(class_id)] for class_id in rows[:, 5])
    return LABEL_SEPARATOR.join(names), float(rows[:, 4].max(initial=0))
