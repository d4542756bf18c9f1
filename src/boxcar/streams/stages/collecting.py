"""Choosing frames to train on."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from boxcar.streams.stages.settings import Collecting, labels_of
from boxcar.streams.stages.stage import Scene, Stage


class Collector(Stage):
    """The stage that marks a scene as worth keeping, if it meets one of the `collect` rules."""

    def __init__(self, rules: Collecting) -> None:
        self._rules, self._kept_at = rules, -math.inf

    def use_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels_of(self._rules.classes, labels)

    def __call__(self, scene: Scene) -> None:
        if abs(scene.seconds - self._kept_at) >= self._rules.every:
            scene.keep = self._rule_met(scene)
            if scene.keep:
                self._kept_at = scene.seconds

    def _rule_met(self, scene: Scene) -> str | None:
        rules, found = self._rules, scene.found
        if rules.unsure and any(rules.unsure[0] <= s < rules.unsure[1] for s in found.scores):
            return "unsure"
        if self._labels and not self._labels.isdisjoint(found.labels[scene.passes]):
            return "classes"
        return "random" if random.random() < rules.random else None
