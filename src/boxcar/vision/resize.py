"""From a picture to the detector's input."""

import cv2
import numpy as np
from PIL import Image

from boxcar.core.arrays import Array, Pixels
from boxcar.core.geometry import Bounds, Geometry, Placement, Region, Resize
from boxcar.vision.picture import Picture


def fit(picture: Picture, resize: Resize, region: Region = ()) -> tuple[Pixels, Geometry]:
    """The input for the picture, or for a region of it. The geometry is the whole image's."""
    if region:
        return _fit_region(picture, resize, Bounds.of(region, picture.width, picture.height))
    placed = resize.place(picture.width, picture.height)
    pixels = _resized(picture.pixels, placed, resize)
    right = placed.canvas_width - placed.width - placed.left
    bottom = placed.canvas_height - placed.height - placed.top
    if right > 0 or bottom > 0:
        grey = (resize.padding,) * 3
        pixels = cv2.copyMakeBorder(
            pixels, placed.top, bottom, placed.left, right, cv2.BORDER_CONSTANT, value=grey
        )

    across, down = picture.extent
    scale_x, scale_y = placed.width / across, placed.height / down
    if placed.shared_scale is not None:
        scale_x *= placed.shared_scale * picture.width / placed.width
        scale_y *= placed.shared_scale * picture.height / placed.height
    offset_x, offset_y = placed.left - picture.left * scale_x, placed.top - picture.top * scale_y
    return pixels, Geometry(scale_x, scale_y, offset_x, offset_y, picture.width, picture.height)


def _resized(pixels: Array, placed: Placement, resize: Resize) -> Array:
    """The picture at its placed size, without what would lie outside the canvas."""
    (rows, columns), size = pixels.shape[:2], (placed.width, placed.height)
    shown = None
    if placed.width > placed.canvas_width or placed.height > placed.canvas_height:
        size, left, top = (placed.canvas_width, placed.canvas_height), -placed.left, -placed.top
        across, down = columns / placed.width, rows / placed.height
        right, bottom = min(columns, (left + size[0]) * across), min(rows, (top + size[1]) * down)
        shown = (left * across, top * down, right, bottom)
    elif (columns, rows) == size:
        return pixels
    # Each family gets the filter it was trained with; the other one moves boxes.
    if resize.antialias or shown:
        kind = Image.Resampling.BICUBIC if resize.cubic else Image.Resampling.BILINEAR
        return np.asarray(Image.fromarray(pixels).resize(size, kind, shown))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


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
