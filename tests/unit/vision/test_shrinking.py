"""A frame that is shrunk before it is sent gives the detector what a whole one would."""

from typing import get_args

import av
import cv2
import numpy as np
import pytest

from boxcar.core.errors import ImageError
from boxcar.core.geometry import Resize, ResizeMode
from boxcar.core.manifest import Limits
from boxcar.vision.bitmap import encode_bmp
from boxcar.vision.decode import decode
from boxcar.vision.resize import fit
from boxcar.vision.video.frame import Frame
from boxcar.vision.video.shrinking import shrink

SMOOTH = cv2.resize(np.random.default_rng(0).integers(30, 220, (9, 16, 3), np.uint8), (1002, 562))


def frame_in(pixel_format, matrix=1, full_range=False, aspect=1.0):
    decoded = av.VideoFrame.from_ndarray(SMOOTH, format="rgb24").reformat(format=pixel_format)
    decoded.colorspace, decoded.color_range = matrix, 1 + full_range
    return Frame(decoded, aspect)


def assert_same_input(frame, resize):
    payloads = [shrink(frame, each).payload() for each in (resize, None)]
    assert len(payloads[0]) < len(payloads[1]) / 4
    (pixels, geometry), (expected, truth) = (fit(decode(p, Limits()), resize) for p in payloads)
    assert geometry == truth
    assert cv2.absdiff(pixels, expected).mean() < 2  # FFmpeg's paths round differently


@pytest.mark.parametrize(
    "pixel_format", ["yuv420p", "yuvj422p", "yuv444p", "yuv420p10le", "nv12", "yuyv422", "gray"]
)
def test_pixel_formats(pixel_format):
    assert_same_input(frame_in(pixel_format), Resize("letterbox", 320, 320))


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", [1, 2, 6, 8, 9, 14])
def test_colour_descriptions(matrix, full_range):
    assert_same_input(frame_in("yuv420p", matrix, full_range), Resize("letterbox", 320, 320))


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", get_args(ResizeMode))
def test_ways_to_resize_with_wide_pixels(mode, antialias):
    resize = Resize(mode, 224, 224, rectangular=True, antialias=antialias)
    assert_same_input(frame_in("yuv420p", aspect=4 / 3), resize)


def test_a_frame_that_the_detector_would_enlarge_stays_whole():
    assert shrink(frame_in("yuv420p"), Resize("letterbox", 1280, 1280)).is_whole


def test_the_size_that_a_bitmap_stands_for_is_held_to_the_limit():
    with pytest.raises(ImageError, match="90000x90000"):
        decode(encode_bmp(SMOOTH, (90_000, 90_000)), Limits())


@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_is_shown_at_ordinary_levels(transfer, grey, white, order):
    """BT.2408 gives these signal levels for an 18 % grey card and for white."""
    levels = np.uint8(np.round(np.array([0, grey, white, 1]) * 255))
    decoded = av.VideoFrame.from_ndarray(np.tile(levels[:, None], (2, 1, 3)), "rgb24")
    decoded.color_trc = transfer
    shown = Frame(decoded, 1).pixels(order)[0]
    np.testing.assert_allclose(shown, np.tile([[0], [108], [248], [255]], 3), atol=3)
