"""Ultralytics oriented boxes: an angle in radians after each row."""

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families.ultralytics_shapes import UltralyticsWithShapes
from boxcar.vision.tasks.oriented import Oriented

_MAX_USUAL_SCORE = 0.1


class UltralyticsObb(UltralyticsWithShapes):
    name = "ultralytics-obb"
    task = Oriented.name
    holds = "an angle"
    finished_as_centres = True

    def further(self) -> int:
        return 1

    def further_look_right(self, values: Array) -> bool:
        """Whether the last column is an angle: it follows the scores, and is seldom near 0."""
        unlike_scores = values.min() < 0 or np.median(values) > _MAX_USUAL_SCORE
        apart = self.export.joined_parts > 2 or not self.nms
        return bool(apart and unlike_scores and abs(values).max() <= np.pi)
