"""Real photos, as a detector receives them."""

from dataclasses import replace
from importlib.resources import files

import numpy as np

from boxcar.core.arrays import Pixels
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.resize import fit

# A person, a cat and a cup, from scikit-image. All are in the public domain or under CC0.
_NAMES = ("astronaut.png", "chelsea.png", "coffee.png")


def photo_files() -> list[bytes]:
    return [files("skimage").joinpath("data").joinpath(name).read_bytes() for name in _NAMES]


def photos(resize: Resize) -> list[Pixels]:
    """Each photo, and then each in a mirror. All have one size, so that they can share a batch."""
    resize = replace(resize, rectangular=False)
    upright = [fit(decode(file, Limits(), resize), resize)[0] for file in photo_files()]
    return upright + [np.ascontiguousarray(pixels[:, ::-1]) for pixels in upright]
