"""From a picture to the detector's input."""

import math

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.geometry import Bounds, Geometry, Placement, Region, Resize
from boxcar.vision.picture import Picture

_MAX_ASPECT = 16
_MAX_BLURRED_FACTOR = 8  # a blur's cost grows with it


def fit(picture: Picture, resize: Resize, region: Region = ()) -> tuple[Pixels, Geometry]:
    """The input for the picture, or for a region of it. The geometry is the whole image's."""
    if region:
        return _fit_region(picture, resize, Bounds.of(region, picture.width, picture.height))
    if resize.mode == "pad-first":
        return _fit_padded(picture, resize)
    if resize.mode == "center-crop":
        picture = _middle_of(picture.pixels)
    placed = resize.place(picture.width, picture.height)
    pixels = _on_canvas(resized(picture.pixels, placed, resize), placed, resize)

    across, down = picture.extent
    scale_x, scale_y = placed.width / across, placed.height / down
    if placed.shared_scale is not None:
        scale_x *= placed.shared_scale * picture.width / placed.width
        scale_y *= placed.shared_scale * picture.height / placed.height
    offset_x, offset_y = placed.left - picture.left * scale_x, placed.top - picture.top * scale_y
    return pixels, Geometry(scale_x, scale_y, offset_x, offset_y, picture.width, picture.height)


def _fit_padded(picture: Picture, resize: Resize) -> tuple[Pixels, Geometry]:
    """Pads to a black square, blurs and resizes. It pads only as far as the blur reaches."""
    pixels: Array = picture.pixels
    scale = resize.width / max(pixels.shape[:2])
    scale_x, scale_y = np.multiply(pixels.shape[1::-1], scale) / picture.extent
    if (step := int(1 / scale / _MAX_BLURRED_FACTOR)) > 1:
        from PIL import Image

        pixels = np.asarray(Image.fromarray(pixels).reduce(step))
    side = max(pixels.shape[:2])
    factor = side / resize.width
    sigma = max(0, factor - 1) / 2
    radius = math.ceil(3 * sigma)
    below, beside = (min(side - own, 2 * radius + 2) for own in pixels.shape[:2])
    pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_CONSTANT)
    if sigma:
        pixels = cv2.GaussianBlur(pixels, (2 * radius + 1,) * 2, sigma)
    pixels = cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor)
    placed = Placement(pixels.shape[1], pixels.shape[0], 0, 0, resize.width, resize.height)
    offset_x, offset_y = -picture.left * scale_x, -picture.top * scale_y
    geometry = Geometry(scale_x, scale_y, offset_x, offset_y, picture.width, picture.height)
    return _on_canvas(pixels, placed, resize), geometry


def resized(pixels: Array, placed: Placement, resize: Resize) -> Array:
    """Resizes with the filter that the model was trained with, as another one moves boxes."""
    size = (placed.width, placed.height)
    if pixels.shape[1::-1] == size:
        return pixels
    if not resize.antialias:
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    from PIL import Image  # a client may lack it

    kind = Image.Resampling.BICUBIC if resize.cubic else Image.Resampling.BILINEAR
    kind = Image.Resampling.NEAREST if resize.nearest else kind
    return np.asarray(Image.fromarray(pixels).resize(size, kind))


def _on_canvas(pixels: Array, placed: Placement, resize: Resize) -> Array:
    """Cuts off what lies outside the canvas, and pads what is left of it."""
    width, height, left, top, canvas_width, canvas_height, _ = placed
    right, bottom = canvas_width - width - left, canvas_height - height - top
    if min(left, top, right, bottom) < 0:
        pixels = pixels[max(0, -top) : canvas_height - top, max(0, -left) : canvas_width - left]
    if max(left, top, right, bottom) <= 0:
        return pixels
    colour = (resize.padding,) * 3 if isinstance(resize.padding, int) else resize.padding
    top, bottom, left, right = (max(0, side) for side in (top, bottom, left, right))
    return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=colour)


def _middle_of(pixels: Pixels) -> Picture:
    """Cuts the ends off a very thin picture, which would be huge once it fills the input."""
    top, left = (
        max(0, side - _MAX_ASPECT * min(pixels.shape[:2])) // 2 for side in pixels.shape[:2]
    )
    return Picture.of(pixels[top : len(pixels) - top, left : pixels.shape[1] - left])


def _fit_region(picture: Picture, resize: Resize, part: Bounds) -> tuple[Pixels, Geometry]:
    # A picture that is reduced or shrunk has pixels that stand for several of the image's.
    step = np.divide(picture.extent, picture.pixels.shape[1::-1])
    origin = np.array([picture.left, picture.top])
    low = np.floor((part[:2] - origin) / step).astype(int)
    high = np.ceil((part[2:] - origin) / step).astype(int)
    pixels, own = fit(Picture.of(picture.pixels[low[1] : high[1], low[0] : high[0]]), resize)
    scale_x, scale_y = scale = own[:2] / step
    offset_x, offset_y = own[2:4] - (origin + low * step) * scale
    return pixels, Geometry(scale_x, scale_y, offset_x, offset_y, picture.width, picture.height)
