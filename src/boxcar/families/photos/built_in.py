"""The photos that come with boxcar, for checks that must run without `--sample`."""

from functools import cache
from importlib.resources import files

from boxcar.core.arrays import Pixels
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.families.second_stages.drawn_texts import written
from boxcar.vision.decode import decode
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

# A person, a cat and a cup, from scikit-image. All are in the public domain or under CC0.
_NAMES = ("astronaut.png", "chelsea.png", "coffee.png")
_LINES = ("KA 4729 RT", "8513 WXE", "BH 60 DNP")


def photo_files() -> list[bytes]:
    return [files("skimage").joinpath("data").joinpath(name).read_bytes() for name in _NAMES]


@cache
def built_in_photos() -> tuple[Pixels, ...]:
    return tuple(decode(file, Limits()).pixels for file in photo_files())


def pictures_for(resize: Resize, is_reader: bool = False) -> tuple[Pixels, ...]:
    """The photos, or lines of text for a model that takes those."""
    return tuple(map(written, _LINES)) if is_reader or resize.mode == "line" else built_in_photos()


def fitted(photo: Pixels, resize: Resize) -> Pixels:
    return fit(Picture.of(photo), resize)[0]


def stretched(photo: Pixels, width: int, height: int) -> Pixels:
    return fitted(photo, Resize("stretch", width, height))
