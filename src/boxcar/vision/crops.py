"""Cutting an object out of a picture."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.detections import Detections
from boxcar.core.geometry import Bounds

_AROUND = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
# Where ArcFace has the eyes, the nose and the corners of the mouth, in a picture of 112x112.
_FACE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
FACE_SIZE = (112, 112)


class Cut(NamedTuple):
    """One object's crop, and where it came from."""

    pixels: Pixels
    place: Bounds | Array
    """Its bounds in the image, or the homography from its points to the image's."""


def bounds_of(box: Array, size: tuple[int, int], margin: float = 0) -> Bounds:
    """The whole pixels that hold a box and its margin, within the image. There is at least one."""
    reach = (box[2:] - box[:2]) * margin
    low = np.floor(box[:2] - reach).clip(0, np.subtract(size, 1))
    high = np.ceil(box[2:] + reach).clip(low + 1, size)
    return Bounds(*np.append(low, high).astype(int).tolist())


def upright(pixels: Pixels, box: Array, margin: float = 0) -> Cut:
    bounds = bounds_of(box, (pixels.shape[1], pixels.shape[0]), margin)
    return Cut(bounds.cut(pixels), bounds)


def corners_of(boxes: Array) -> Array:
    """The corners of upright boxes, clockwise from the top left, [N, 4, 2]."""
    return np.asarray(boxes[:, None, :2] + _AROUND * (boxes[:, None, 2:] - boxes[:, None, :2]))


def outlines_of(found: Detections) -> Array:
    """Each object's four corners: those of its rotated box, its four keypoints, or its box's."""
    if found.corners is not None:
        return found.corners
    if found.keypoints is not None and found.keypoints.shape[1] == 4:
        return found.keypoints[..., :2]
    return corners_of(found.boxes)


def straightened(pixels: Pixels, corners: Array, margin: float = 0) -> Cut:
    """The area within four corners, as an upright rectangle of about the same size."""
    corners = _from_the_top_left(corners)
    top, right, bottom, left = np.linalg.norm(np.roll(corners, -1, axis=0) - corners, axis=1)
    size = np.array([max(top, bottom), max(left, right)], float).clip(1, max(pixels.shape))
    # Corners may lie far outside the picture, and a crop need not have more pixels than that.
    size /= max(1, math.sqrt(size.prod() / (pixels.shape[0] * pixels.shape[1])))
    size = size.round().clip(1).astype(int)
    reach = (size * margin).round().astype(int)
    to_image = cv2.getPerspectiveTransform((_AROUND * size + reach).astype(np.float32), corners)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    whole = tuple((size + 2 * reach).tolist())
    cut = cv2.warpPerspective(pixels, to_image, whole, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return Cut(np.asarray(cut, np.uint8), to_image)


def aligned_face(
    pixels: Pixels, landmarks: Array, size: tuple[int, int] = FACE_SIZE, margin: float = 0
) -> Cut:
    """A face, turned and scaled so that its five landmarks lie where ArcFace has them."""
    width, height = size
    scale = height / (128 if height % 112 else 112)  # as InsightFace scales its template
    wanted = _FACE * scale + ((width - 112 * scale) / 2, 0) - (width / 2, height / 2)
    wanted = (wanted / (1 + 2 * margin) + (width / 2, height / 2)) @ (1, 1j)
    # As complex numbers, the turn and the scale are one factor. Either eye may come first.
    fits = []
    for order in ([0, 1, 2, 3, 4], [1, 0, 2, 4, 3]):
        given = np.column_stack([landmarks[order] @ (1, 1j), np.ones(5)])
        solution = np.linalg.lstsq(given, wanted, rcond=None)[0]
        fits.append((np.linalg.norm(given @ solution - wanted), solution))
    factor, shift = min(fits, key=lambda each: each[0])[1]
    to_crop = np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    )
    cut = cv2.warpAffine(pixels, to_crop, size)
    return Cut(
        np.asarray(cut, np.uint8), np.vstack([cv2.invertAffineTransform(to_crop), (0, 0, 1)])
    )


def _from_the_top_left(corners: Array) -> Array:
    """Puts corners in clockwise order, from the start of the edge that points most to the right.

    Models differ in the corner that they start from, and a rotated box has no top.
    """
    away = corners - corners.mean(axis=0)
    clockwise = corners[np.argsort(np.arctan2(away[:, 1], away[:, 0]))].astype(np.float32)
    edges = np.roll(clockwise, -1, axis=0) - clockwise
    ways = edges - np.roll(edges, 2, axis=0)  # opposite edges run in opposite directions
    rightward = ways[:, 0] / (np.linalg.norm(ways, axis=1) + 1e-6)
    return np.roll(clockwise, -int(rightward.argmax()), axis=0)
