"""Real photos, as a detector receives them."""

from dataclasses import replace

import numpy as np

from boxcar.core.arrays import Pixels
from boxcar.core.geometry import Resize
from boxcar.families.photos.built_in import built_in_photos, fitted


def photos(resize: Resize) -> list[Pixels]:
    """Each photo, and then each in a mirror. All have one size, so that they can share a batch."""
    resize = replace(resize, rectangular=False)
    upright = [fitted(photo, resize) for photo in built_in_photos()]
    return upright + [np.ascontiguousarray(pixels[:, ::-1]) for pixels in upright]
