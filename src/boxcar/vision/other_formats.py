"""Every format but JPEG, through Pillow."""

import io
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError, features

from boxcar.core.arrays import Array, Pixels
from boxcar.core.errors import ImageError
from boxcar.vision.exif import orientation_of
from boxcar.vision.picture import Picture
from boxcar.vision.truncation import is_cut_short

_NAMES = {"HEIF": "HEIC", "WEBP": "WebP"}
_PNG_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_STRIP_PIXELS = 2**20  # converting a picture whole would hold several copies of it at once
_MEASURED_SAMPLES = 1_000_000
_OUTLIERS_PERCENT = 0.1  # hot and dead pixels must not set the range
_NO_DATA = -9999  # maps and elevation models mark their gaps with this, or with less
FLAT_SHARE = 0.25


def read_header(data: bytes, file_format: str) -> ImageFile.ImageFile:
    if missing := _missing_decoder(file_format):
        name = _NAMES.get(file_format, file_format)
        raise ImageError(
            "unsupported", f"This server cannot read {name}: it needs {missing}. Send a JPEG."
        )
    picture, exif = _without_metadata(data) if file_format == "PNG" else (data, b"")
    with _refusing(data, file_format):
        image = Image.open(io.BytesIO(picture), formats=[file_format])
    if exif:
        image.info["exif"] = exif
    return image


def decode_file(image: ImageFile.ImageFile, data: bytes, stretch: bool) -> Picture:
    """Decodes what `read_header` gave for `data`, and closes it to free its own pixels."""
    with _refusing(data, str(image.format)), closing(image):
        # Pillow keeps only the upper byte of 16-bit colour.
        deep_colour = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile)
        picture, orientation = _as_stored(image, stretch)
    if stretch and deep_colour and np.ptp(picture.pixels) < FLAT_SHARE * 256:
        picture = _with_every_bit(picture, data)
    return picture.upright(orientation)


def first_frame(image: Image.Image) -> Picture:
    """The first frame of an image that the caller has opened, and still owns."""
    picture, orientation = _as_stored(image, stretch=True)
    return picture.upright(orientation)


def lift_pillow_limit() -> None:
    """Turns off Pillow's limit on pixels, for a process that applies a detector's own limit."""
    Image.MAX_IMAGE_PIXELS = None


@contextmanager
def _refusing(data: bytes, file_format: str) -> Iterator[None]:
    """Turns a decoder's failure into a refusal that names its cause."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for a bad file
        name = _NAMES.get(file_format, file_format)
        if is_cut_short(io.BytesIO(data)):
            message = f"The {name} is truncated: it ends before its picture does."
            raise ImageError("damaged", f"{message} Send the whole file.") from error
        unknown_kind = isinstance(error, UnidentifiedImageError)
        raise ImageError(
            "unsupported" if unknown_kind else "damaged",
            f"The {name} is whole, but cannot be decoded: it is damaged, or of a kind that is not "
            "supported, such as one with many bands or with float colour. Export it again, as an "
            "8-bit PNG or JPEG.",
        ) from error


def _as_stored(image: Image.Image, stretch: bool) -> tuple[Picture, int]:
    """The picture, and the EXIF orientation that it still needs."""
    image.load()  # turns a TIFF or a HEIC upright itself
    exif = image.info.get("exif")
    needs_turning = image.format not in ("TIFF", "HEIF") and isinstance(exif, bytes)
    orientation = orientation_of(image.info["exif"]) if needs_turning else 1
    return Picture(_rgb(image, stretch), image.width, image.height), orientation


def _with_every_bit(picture: Picture, data: bytes) -> Picture:
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if bgr is None or bgr.shape != picture.pixels.shape or bgr.dtype != np.uint16:
        return picture
    window = window_for(bgr, stretch=True)
    for rows in _strips(picture.width, picture.height):
        picture.pixels[rows] = window.levels(bgr[rows, :, ::-1])
    return picture


@cache
def _missing_decoder(file_format: str) -> str | None:
    if file_format == "AVIF" and "avif" not in features.get_supported_modules():
        return "Pillow 11.3 or later"
    if file_format == "HEIF":
        try:
            import pillow_heif
        except ImportError:
            return "the pillow-heif package"
        pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return None


def _without_metadata(png: bytes) -> tuple[bytes, bytes]:
    """The picture's own chunks, and the EXIF block: Pillow fails a file for any bad chunk."""
    kept, exif = [png[:8]], b""
    at = 8
    while at + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        if kind in _PNG_PICTURE_CHUNKS:
            kept.append(png[at : at + 12 + length])
        elif kind == b"eXIf":
            exif = png[at + 8 : at + 8 + length]
        if kind == b"IEND" or not kind.isalpha():
            break
        at += 12 + length
    return b"".join(kept), exif


def _rgb(image: Image.Image, stretch: bool) -> Pixels:
    if image.mode.startswith(("I", "F")):
        return np.asarray(cv2.cvtColor(_deep_grey(image, stretch), cv2.COLOR_GRAY2RGB), np.uint8)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows in _strips(image.width, image.height):
        pixels[rows] = np.asarray(_over_white(image.crop((0, rows.start, image.width, rows.stop))))
    return pixels


def _strips(width: int, height: int) -> list[slice]:
    rows = max(1, _STRIP_PIXELS // width)
    return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]


def _over_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    with_alpha = image.convert("RGBA")
    background = Image.new("RGB", image.size, "white")
    background.paste(with_alpha, mask=with_alpha)
    return background


def _deep_grey(image: Image.Image, stretch: bool) -> Array:
    """Scales samples of more than 8 bits, which Pillow's own conversion would clip."""
    samples = np.asarray(image)
    window = window_for(samples, stretch)
    grey = np.empty(samples.shape, np.uint8)
    for rows in _strips(image.width, image.height):
        grey[rows] = window.levels(samples[rows])
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return grey


class Window(NamedTuple):
    """The samples that become black and white."""

    black: float
    white: float

    def levels(self, samples: Array) -> Array:
        shifted = np.nan_to_num(samples.astype(np.float32) - np.float32(self.black))
        scaled = shifted.clip(0, self.white - self.black) * (255 / (self.white - self.black))
        return np.asarray(scaled.round(), np.uint8)


def window_for(samples: Array, stretch: bool) -> Window:
    """Chooses the samples for black and white: the type's full scale, unless it must stretch.

    Thermal cameras and 12-bit sensors use so little of that scale that they come out a flat grey.
    With `stretch`, such a picture gets only the part that it uses.
    """
    measured = samples.ravel()[:: 1 + samples.size // _MEASURED_SAMPLES]
    measured = measured[np.isfinite(measured) & (measured > _NO_DATA)]
    if not measured.size:
        return Window(0, 1)
    brightest = float(measured.max())
    if samples.dtype.kind == "f":
        full = next((top for top in (1, 255) if brightest <= top), max(65535, brightest))
    else:
        full = max(65535, brightest)
    if stretch:
        low, high = np.percentile(measured, (_OUTLIERS_PERCENT, 100 - _OUTLIERS_PERCENT)).tolist()
        if low < high and high - max(low, 0) < FLAT_SHARE * full:
            return Window(low, high)
    return Window(0, full)
