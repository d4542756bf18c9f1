"""Finding the rows in a crop of text, such as a number plate with two.

A row of characters is full of upright strokes, and the gap between two rows has none.
"""

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels

_HEIGHT, _MAX_WIDTH = 64, 256  # of the picture that is measured
_SLOPES = np.linspace(-0.18, 0.18, 13)
_MAX_TILTED_ASPECT = 3  # a wider crop has no room for two rows that are tilted
_SIDES = 0.12  # of the width, where a plate has its frame
_POWER = 3  # a few strong strokes then make a row, as two small characters must
_GAP = 0.33  # a gap's strokes, as a share of a row's
_MIN_ROW = 0.12  # of the crop's height
_MIN_SHARE_OF_TALLEST = 0.4  # a smaller row is a dealer's name or a state's
_MARGIN = 0.2  # of a row's height
_MAX_ROWS = 4
_MAX_WARPED_SIDE = 2**15 - 1  # OpenCV's limit


def rows_of_text(crop: Pixels) -> list[Pixels]:
    """The crop's rows from the top. The list is empty unless it seems to have several."""
    height, width = crop.shape[:2]
    if not 16 <= height < _MAX_WARPED_SIDE or width < 16:
        return []
    size = (min(_MAX_WIDTH, max(8, round(width * _HEIGHT / height))), _HEIGHT)
    grey = cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
    side = int(size[0] * _SIDES)
    edges = cv2.Sobel(grey, cv2.CV_32F, 1, 0, ksize=1)[:, side : size[0] - side]
    strokes = cv2.pow(np.abs(edges), _POWER)
    slopes = _SLOPES if width < _MAX_TILTED_ASPECT * height else [0]
    profiles = {slope: _levelled(strokes, slope).mean(axis=1) ** (1 / _POWER) for slope in slopes}
    slope = max(profiles, key=lambda each: float(np.square(np.diff(profiles[each])).sum()))
    spans = _spans_in(profiles[slope])
    if not 2 <= len(spans) <= _MAX_ROWS:
        return []
    reach = (spans[:, 1] - spans[:, 0]) * _MARGIN
    tops = np.maximum(spans[:, 0] - reach, [0, *spans[:-1, 1]])
    bottoms = np.minimum(spans[:, 1] + reach, [*spans[1:, 0], _HEIGHT])
    level, scale = _levelled(crop, slope), height / _HEIGHT
    return [level[round(a * scale) : round(b * scale)] for a, b in zip(tops, bottoms, strict=True)]


def side_by_side(rows: list[Pixels]) -> Pixels:
    """The rows as one line, which is how readers of plates are trained on those with two."""
    size = max(rows, key=len).shape[1::-1]
    return np.asarray(np.hstack([cv2.resize(row, size) for row in rows]), np.uint8)


def _levelled(pixels: Array, slope: float) -> Array:
    """Shears a picture, so that a line of this slope becomes level."""
    if abs(slope) < 1e-6:
        return pixels
    height, width = pixels.shape[:2]
    shear = np.array([[1, 0, 0], [-slope, 1, slope * width / 2]])
    return cv2.warpAffine(pixels, shear, (width, height), borderMode=cv2.BORDER_REPLICATE)


def _spans_in(profile: Array) -> Array:
    """The top and bottom of each row, from the amount of strokes at each height."""
    low, high = np.sort(profile)[[2, _HEIGHT * 4 // 5]]
    is_text = profile > low + _GAP * (high - low)
    spans = np.flatnonzero(np.diff(is_text, prepend=False, append=False)).reshape(-1, 2)
    heights = spans[:, 1] - spans[:, 0]
    least = max(_MIN_ROW * _HEIGHT, _MIN_SHARE_OF_TALLEST * heights.max(initial=0))
    return np.asarray(spans[heights >= least])
