"""A made-up picture to run a graph on."""

import cv2
import numpy as np

from boxcar.core.arrays import Pixels


def trial_picture(width: int, height: int, seed: int) -> Pixels:
    """Coloured shapes over soft noise, so that scores differ from place to place."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (12, 12, 3), dtype=np.uint8)
    picture = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(12):
        centre = random.integers((width, height)).tolist()
        radii = random.integers(2, 4 + min(width, height) // 5, 2).tolist()
        cv2.ellipse(picture, centre, radii, 0, 0, 360, random.integers(0, 256, 3).tolist(), -1)
    return np.asarray(picture, np.uint8)
