"""A segmentation model's prototypes, which travel as further rows of its candidates.

A mask is a weighted sum of the prototypes, and a candidate's own columns are the weights. After the
candidates comes a row for each cell of the prototypes, line by line. It has the map's width and
height and the input's, a score that no threshold keeps, and each prototype's value there. So every
backend still has one output, and no step but the last knows of masks.
"""

from typing import NamedTuple

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS

MARK = -2.0
"""In place of a score. Filler has -1."""


class Prototypes(NamedTuple):
    values: Array
    """[height, width, prototypes]."""
    stride_x: float
    stride_y: float


def prototypes_in(candidates: Array) -> Prototypes | None:
    if not len(candidates) or candidates[-1, 4] != MARK:
        return None
    width, height, input_width, input_height = map(int, candidates[-1, :4])
    values = candidates[-width * height :].reshape(height, width, -1)[..., BOX_COLUMNS:]
    return Prototypes(values, input_width / width, input_height / height)


def without_prototypes(candidates: Array) -> Array:
    prototypes = prototypes_in(candidates)
    return candidates[: -prototypes.values[..., 0].size] if prototypes else candidates


def prototype_rows(planes: Array, input_width: int, input_height: int) -> Array:
    """From [prototypes, height, width]."""
    cells = planes.reshape(len(planes), -1).T
    header = (planes.shape[2], planes.shape[1], input_width, input_height, MARK, 0)
    return np.hstack([np.broadcast_to(header, (len(cells), BOX_COLUMNS)), cells])
