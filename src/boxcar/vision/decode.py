"""From a request's payload to an upright RGB picture."""

from boxcar.core.errors import ImageError
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.vision import jpeg, other_formats
from boxcar.vision.bitmap import plain_bmp, swap_red_and_blue
from boxcar.vision.exif import orientation_of
from boxcar.vision.payload import unwrap
from boxcar.vision.picture import Picture, upright_size

# Reduced decoding gives slightly other pixels than the exporters' decode and resize, so it is kept
# for images on which it saves real time.
_EXACT_UP_TO_PIXELS = 1_000_000


def decode(payload: bytes, limits: Limits, resize: Resize | None = None) -> Picture:
    """With `resize`, a large JPEG is decoded no larger than that resizing needs."""
    data, file_format = unwrap(payload, limits.max_image_bytes)
    if file_format == "BMP" and (plain := plain_bmp(data)) is not None:
        height, width = plain.shape[:2]
        _check_pixels(width, height, limits)
        return Picture(swap_red_and_blue(plain), width, height)
    if file_format != "JPEG":
        with other_formats.opened(data, file_format) as image:
            _check_pixels(image.width, image.height, limits)
            return other_formats.first_frame(image)

    header = jpeg.read_header(data)
    _check_pixels(header.width, header.height, limits)
    orientation = orientation_of(header.exif)
    reduction = 1
    if resize is not None and header.width * header.height > _EXACT_UP_TO_PIXELS:
        width, height = upright_size(header.width, header.height, orientation)
        placed = resize.place(width, height)
        spare = min(width / placed.width, height / placed.height)
        reduction = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
    pixels = jpeg.decode_jpeg(data, header, reduction)
    return Picture(pixels, header.width, header.height, reduction).upright(orientation)


def _check_pixels(width: int, height: int, limits: Limits) -> None:
    if width * height > limits.max_pixels:
        raise ImageError(
            "too_large",
            f"The image has too many pixels: {width}x{height}, and the limit is "
            f"{limits.max_pixels / 1e6:g} megapixels. Send a smaller image, or build with a "
            "higher --max-pixels.",
        )
