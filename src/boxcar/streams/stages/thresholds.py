"""Asking the detector for more than a stream publishes, and telling the two apart again."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from boxcar.core.detections import Detections
from boxcar.core.options import Options, folded

_MOST_UNSURE = 100


class Thresholds:
    def __init__(self, parameters: Mapping[str, str], options: Options, floor: float) -> None:
        """`options` are what `parameters` come to. Scores from `floor` up are wanted too."""
        self._options, self._by_class = options, dict(options.class_confidence)
        lowered = {
            "confidence": str(min(floor, options.lowest_confidence)),
            "class_confidence": "",
            "max_detections": str(options.max_detections + _MOST_UNSURE),
        }
        replaced = set(map(folded, lowered))
        self.parameters = {k: v for k, v in parameters.items() if folded(k) not in replaced}
        self.parameters |= lowered

    def passed_by(self, found: Detections) -> NDArray[np.bool_]:
        """The rows that the stream's own options would have given."""
        usual = self._options.confidence
        least = [self._by_class.get(class_id, usual) for class_id in found.class_ids.tolist()]
        passes = found.scores >= np.array(least, np.float32)
        if len(found) > self._options.max_detections:
            passes &= passes.cumsum() <= self._options.max_detections
        return passes
