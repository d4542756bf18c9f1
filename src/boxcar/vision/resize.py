"""From a picture to the detector's input."""

import cv2
import numpy as np
from PIL import Image

from boxcar.core.arrays import Array, Pixels
from boxcar.core.geometry import Geometry, Resize
from boxcar.vision.picture import Picture


def fit(picture: Picture, resize: Resize) -> tuple[Pixels, Geometry]:
    placed = resize.place(picture.width, picture.height)
    size = (placed.width, placed.height)
    pixels: Array = picture.pixels
    rows, columns = pixels.shape[:2]
    if (columns, rows) != size:
        # Each family gets the filter it was trained with; the other one moves boxes.
        if resize.antialias:
            pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        else:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)

    right = placed.canvas_width - placed.width - placed.left
    bottom = placed.canvas_height - placed.height - placed.top
    if right or bottom:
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
