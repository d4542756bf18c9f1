"""Every format but JPEG, through Pillow."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError, features

from boxcar.core.arrays import Array, Pixels
from boxcar.core.errors import ImageError
from boxcar.vision.exif import orientation_of
from boxcar.vision.picture import Picture

_NAMES = {"HEIF": "HEIC", "WEBP": "WebP"}
_PNG_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")


@contextmanager
def opened(data: bytes, file_format: str) -> Iterator[Image.Image]:
    """The image with only its header read. A decoder's failure in the block is a refusal."""
    name = _NAMES.get(file_format, file_format)
    if missing := _missing_decoder(file_format):
        raise ImageError(
            "unsupported", f"This server cannot read {name}: it needs {missing}. Send a JPEG."
        )
    exif = b""
    if file_format == "PNG":
        data, exif = _without_metadata(data)
    try:
        with Image.open(io.BytesIO(data), formats=[file_format]) as image:
            if exif:
                image.info["exif"] = exif
            yield image
    except ImageError:
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for a bad file
        unread = isinstance(error, UnidentifiedImageError)
        reason = "its header cannot be read" if unread else " ".join(str(error).split())[:100]
        raise ImageError(
            "damaged", f"The {name} is truncated or damaged ({reason}). Send the whole file."
        ) from error


def lift_pillow_limit() -> None:
    """For processes of our own: a detector's limit replaces Pillow's, which users cannot raise."""
    Image.MAX_IMAGE_PIXELS = None


def first_frame(image: Image.Image) -> Picture:
    image.load()  # turns a TIFF or a HEIC upright itself
    exif = image.info.get("exif")
    turned = image.format in ("TIFF", "HEIF") or not isinstance(exif, bytes)
    picture = Picture(_rgb(image), image.width, image.height)
    return picture if turned else picture.upright(orientation_of(image.info["exif"]))


@cache
def _missing_decoder(file_format: str) -> str | None:
    if file_format == "AVIF" and "avif" not in features.get_supported_modules():
        return "Pillow 11.3 or later"
    if file_format == "HEIF":
        try:
            import pi_heif
        except ImportError:
            return "the pi-heif package"
        pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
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


def _rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        return np.asarray(cv2.cvtColor(_deep_grey(image), cv2.COLOR_GRAY2RGB), np.uint8)
    if image.has_transparency_data:
        with_alpha = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(with_alpha, mask=with_alpha)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"), np.uint8)


def _deep_grey(image: Image.Image) -> Array:
    """Scales samples of more than 8 bits, which Pillow's own conversion would clip."""
    samples = np.asarray(image)
    if image.mode == "F":
        samples = np.nan_to_num(samples)
        white = next((top for top in (1, 255) if samples.max() <= top), 65535)
    else:
        white = max(65535, int(samples.max()))
    grey = (samples.astype(np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8)
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return np.asarray(grey)
