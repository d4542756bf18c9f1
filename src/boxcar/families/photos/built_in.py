"""The photos that every check has, whatever the user brings."""

from functools import cache
from importlib.resources import files

from boxcar.core.arrays import Pixels
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

# A person, a cat and a cup, from scikit-image. All are in the public domain or under CC0.
_NAMES = ("astronaut.png", "chelsea.png", "coffee.png")


def photo_files() -> list[bytes]:
    return [files("skimage").joinpath("data").joinpath(name).read_bytes() for name in _NAMES]


@cache
def built_in_photos() -> tuple[Pixels, ...]:
    return tuple(decode(file, Limits()).pixels for file in photo_files())


def fitted(photo: Pixels, resize: Resize) -> Pixels:
    return fit(Picture.of(photo), resize)[0]


def stretched(photo: Pixels, width: int, height: int) -> Pixels:
    return fitted(photo, Resize("stretch", width, height))
