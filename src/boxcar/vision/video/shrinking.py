"""A frame at the size that its detector will use, so that it is converted and sent only once."""

from __future__ import annotations

from typing import NamedTuple

from av.video.reformatter import VideoReformatter

from boxcar.core.arrays import Pixels
from boxcar.core.geometry import Bounds, Region, Resize
from boxcar.core.rle import Size
from boxcar.vision.bitmap import encode_bmp
from boxcar.vision.images import as_payload
from boxcar.vision.video.frame import Frame


class Shrunk(NamedTuple):
    """A frame's pixels at the size at which they are sent."""

    bgr: Pixels
    size: Size
    """The whole frame's size, which the answer will be in."""

    @property
    def is_whole(self) -> bool:
        return self.bgr.shape[1::-1] == self.size

    def payload(self) -> bytes:
        return as_payload(self.bgr, "bgr") if self.is_whole else encode_bmp(self.bgr, self.size)


def shrink(
    frame: Frame,
    resize: Resize | None,
    reformatter: VideoReformatter | None = None,
    region: Region = (),
) -> Shrunk:
    """Shrinks a frame until it, or its region, has the size of the detector's input.

    It stays whole with no `resize`, or if it is smaller.
    """
    width, height = frame.size
    if resize is not None:
        across, down = Bounds.of(region, width, height).size
        placed = resize.place(across, down)
        if placed.width * placed.height < across * down:
            size = round(placed.width * width / across), round(placed.height * height / down)
            return Shrunk(frame.pixels("bgr", reformatter, size, resize.antialias), frame.size)
    return Shrunk(frame.pixels("bgr", reformatter), frame.size)
