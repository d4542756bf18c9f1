"""An embedding or a regression. Its one row stands for the whole crop, and holds the vector."""

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.detections import Detections
from boxcar.vision.tasks.boxes import Boxes


class Vector(Boxes):
    """The task of a second stage that gives numbers, and no objects."""

    name = "vector"

    def describes(self, detections: Detections) -> bool:
        return False  # it reaches clients as an attribute

    def likeness(self, rows: Array, others: Array, sources: tuple[Candidates, Candidates]) -> Array:
        first, second = rows[:, BOX_COLUMNS:], others[:, BOX_COLUMNS:]
        lengths = np.linalg.norm(first, axis=1) + np.linalg.norm(second, axis=1)
        return np.asarray(1 - np.linalg.norm(first - second, axis=1) / lengths.clip(1e-12))
