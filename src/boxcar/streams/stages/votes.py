"""What the looks at one object said, and the value that wins."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from boxcar.core.attributes import Attribute
from boxcar.core.detections import Detections
from boxcar.core.second_stage import SecondStage

_SCORE_POWER = 4  # a reader is still 0.8 sure of a text that it gets wrong
_NOTHING_SCORE = 0.4  # of a look in which a detector finds nothing


class Votes:
    def __init__(self) -> None:
        self._cast: dict[str, list[tuple[float, Attribute]]] = defaultdict(list)
        self.winners: dict[str, Attribute] = {}
        """By key, as one row each."""

    def add(self, answer: Detections, stages: Iterable[SecondStage], quality: float) -> None:
        """Counts one look. What is said of the object's children is said of the object.

        A stage that finds objects gives the label of its best one.
        """
        said = {key: _best(each) for key, each in answer.attributes.items()}
        said |= {each.key: _best_child(answer, each) for each in stages if each.gives == "objects"}
        for key, value in said.items():
            self._cast[key].append((quality, value))
        self.winners = self.winners | {key: _winner(self._cast[key]) for key in said}


def _best(attribute: Attribute) -> Attribute:
    strengths = attribute.values.any(axis=1) if attribute.scores is None else attribute.scores
    return attribute.rows([strengths.argmax()])


def _best_child(answer: Detections, stage: SecondStage) -> Attribute:
    own = (answer.class_ids - stage.first_class) // len(stage.labels) == 0
    if not own.any():
        return Attribute(np.array([""], object), np.array([_NOTHING_SCORE], np.float32))
    return _best(Attribute(answer.labels[own], answer.scores[own]))


def _winner(cast: list[tuple[float, Attribute]]) -> Attribute:
    """The text with most weight, as its best look spelt it. For embeddings it is their mean."""
    last = cast[-1][1]
    alike = [(quality, each) for quality, each in cast if each.values.shape == last.values.shape]
    if last.scores is None:
        mean = np.sum([quality * each.values for quality, each in alike], axis=0, dtype=np.float32)
        return Attribute(mean / max(float(np.linalg.norm(mean)), 1e-12))
    groups = defaultdict(list)
    for quality, each in alike:
        # Readers waver over dashes and spaces.
        letters = re.sub(r"[\W_]", "", each.values[0]).casefold() or each.values[0]
        assert each.scores is not None
        groups[letters].append((quality * float(each.scores[0]) ** _SCORE_POWER, each))
    most = max(groups.values(), key=lambda group: sum(weight for weight, _ in group))
    return max(most, key=lambda vote: vote[0])[1]
