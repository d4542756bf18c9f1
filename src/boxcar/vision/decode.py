"""From a request's payload to an upright RGB picture."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from boxcar.core.errors import ImageError
from boxcar.core.geometry import Bounds, Region, Resize
from boxcar.core.manifest import Limits
from boxcar.vision import jpeg, other_formats
from boxcar.vision.bitmap import Bitmap, plain_bmp, swap_red_and_blue
from boxcar.vision.cost import Cost, cost_of
from boxcar.vision.exif import orientation_of
from boxcar.vision.payload import unwrap
from boxcar.vision.picture import Picture, upright_size

# Reduced decoding gives slightly other pixels than the exporters' decode and resize, so it is kept
# for images on which it saves real time.
_MAX_UNREDUCED_PIXELS = 1_000_000


class OpenedImage(NamedTuple):
    """An image within the limits, of which only the header has been read."""

    decode: Callable[[], Picture]
    cost: Cost


def decode(
    payload: bytes, limits: Limits, resize: Resize | None = None, stretch: bool = False
) -> Picture:
    return open_image(payload, limits, resize, stretch).decode()


def open_image(
    payload: bytes,
    limits: Limits,
    resize: Resize | None = None,
    stretch: bool = False,
    region: Region = (),
) -> OpenedImage:
    """Reads an image's header, and checks it against the limits.

    With `resize`, a large JPEG will be decoded no larger than that needs for the `region`. With
    `stretch`, a picture of more than 8 bits that would come out flat gets its contrast back.
    """
    data, file_format = unwrap(payload, limits.max_image_bytes)
    if file_format == "JPEG":
        return _open_jpeg(data, limits, resize, region)
    if file_format == "BMP" and (bitmap := plain_bmp(data)) is not None:
        return _open_bitmap(bitmap, len(data), limits)
    image = other_formats.read_header(data, file_format)
    _check_pixels(image.width, image.height, limits)
    decoder = partial(other_formats.decode_file, image, data, stretch)
    return OpenedImage(decoder, cost_of(image.width * image.height, len(data), "other"))


def _open_bitmap(bitmap: Bitmap, file_bytes: int, limits: Limits) -> OpenedImage:
    rows, columns = bitmap.bgr.shape[:2]
    width, height = bitmap.shrunk_from or (columns, rows)
    _check_pixels(columns, rows, limits)
    _check_pixels(width, height, limits)
    return OpenedImage(
        lambda: Picture(swap_red_and_blue(bitmap.bgr), width, height),
        cost_of(columns * rows, file_bytes, "raw"),
    )


def _open_jpeg(data: bytes, limits: Limits, resize: Resize | None, region: Region) -> OpenedImage:
    header = jpeg.read_header(data)
    _check_pixels(header.width, header.height, limits)
    orientation = orientation_of(header.exif)
    pixels, reduction = header.width * header.height, 1
    if resize is not None and pixels > _MAX_UNREDUCED_PIXELS:
        upright = upright_size(header.width, header.height, orientation)
        width, height = Bounds.of(region, *upright).size
        placed = resize.place(width, height)
        spare = min(width / placed.width, height / placed.height)
        reduction = next((factor for factor in (8, 4, 2) if factor <= spare), 1)

    def decoder() -> Picture:
        stored = jpeg.decode_jpeg(data, header, reduction)
        return Picture(stored, header.width, header.height, reduction).upright(orientation)

    return OpenedImage(decoder, cost_of(pixels, len(data), "jpeg" if header.baseline else "other"))


def _check_pixels(width: int, height: int, limits: Limits) -> None:
    if width * height > limits.max_pixels:
        raise ImageError(
            "too_large",
            f"The image has too many pixels: {width}x{height}, and the limit is "
            f"{limits.max_pixels / 1e6:g} megapixels. Send a smaller image, or build with a "
            "higher --max-pixels.",
        )
