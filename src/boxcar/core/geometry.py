"""Where an image lies in the detector's input, and mapping boxes back to the image."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from boxcar.core.arrays import Array

Box = tuple[float, float, float, float]
ResizeMode = Literal["letterbox", "top-left", "stretch", "short-side"]
CentredMode = Literal["center-crop", "squash", "border"]
"""The picture covers an area, is stretched to it or fits inside it. Its centre is then cut out."""
CENTRED_MODES: tuple[CentredMode, ...] = get_args(CentredMode)
CropResizeMode = Literal[CentredMode, "line"]
"""Not for detectors, as they cut the picture's edges off or change its scale unevenly."""
AnyResizeMode = Literal[ResizeMode, CropResizeMode, "pad-first"]
"""`pad-first` is OWLv2's: the picture is padded to a square, and that is blurred and resized."""
Padding = int | tuple[int, int, int]
"""A level of grey, or red, green and blue."""
Region = tuple[float, ...]
"""x1, y1, x2, y2 in fractions of the upright image. It is empty for the whole image."""

# Photos of 4:3 and 3:2, an upright one, and video. With YOLO11n, each holds 60 MiB in OpenVINO.
_USUAL_IMAGES = ((640, 480), (640, 427), (480, 640), (1920, 1080))


class Bounds(NamedTuple):
    """A part of an image, in whole pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, region: Region, width: int, height: int) -> Bounds:
        x1, y1, x2, y2 = region or (0, 0, 1, 1)
        left, top = min(round(x1 * width), width - 1), min(round(y1 * height), height - 1)
        return cls(left, top, max(round(x2 * width), left + 1), max(round(y2 * height), top + 1))

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    def cut(self, pixels: Array) -> Array:
        return pixels[self.top : self.bottom, self.left : self.right]


class Geometry(NamedTuple):
    """How an image was placed in the input: input = image * scale + offset."""

    scale_x: float
    scale_y: float
    offset_x: float
    offset_y: float
    width: int
    height: int

    @classmethod
    def from_array(cls, values: Array) -> Geometry:
        scale_x, scale_y, offset_x, offset_y, width, height = values.tolist()
        return cls(scale_x, scale_y, offset_x, offset_y, int(width), int(height))

    def to_array(self) -> Array:
        return np.array(list(self), dtype=np.float64)

    def within(self, part: Bounds) -> Geometry:
        """The geometry that maps the same input to this part of the image."""
        left, top = part.left * self.scale_x, part.top * self.scale_y
        return Geometry(*self[:2], self.offset_x + left, self.offset_y + top, *part.size)

    def to_image(self, x1: float, y1: float, x2: float, y2: float) -> Box:
        """A box in input pixels as a box in the image, clipped to it."""
        scale_x, scale_y, offset_x, offset_y, width, height = self
        return (
            min(max((x1 - offset_x) / scale_x, 0), width),
            min(max((y1 - offset_y) / scale_y, 0), height),
            min(max((x2 - offset_x) / scale_x, 0), width),
            min(max((y2 - offset_y) / scale_y, 0), height),
        )

    def points_in_image(self, points: Array) -> Array:
        """Turns points [..., 2] from the input's pixels into the image's. They are not clipped."""
        return np.asarray((points - self[2:4]) / self[:2])


class Placement(NamedTuple):
    """The resized image on the input canvas."""

    width: int
    height: int
    left: int
    top: int
    canvas_width: int
    canvas_height: int
    shared_scale: float | None = None
    """One unrounded scale for both axes, for families whose own code undoes the resize by that."""


@dataclass(frozen=True)
class Resize:
    """How a detector wants its images sized.

    The build chooses it, and the manifest stores it. `place` computes where an image of a given
    size goes in the input. It touches no pixels: `vision` does that.
    """

    mode: AnyResizeMode
    width: int
    height: int
    rectangular: bool = False
    """Whether the input follows the image's shape. Otherwise it is always width × height."""
    stride: int = 32
    """A rectangular input's sides are multiples of this."""
    antialias: bool = False
    longest: int = 1333
    """For `short-side` and `line`, the cap on the long side."""
    padding: Padding = 114
    """The colour around the image."""
    rounded: bool = False
    """For `top-left`, whether each side is rounded and has its own scale, as in a letterbox.

    For the centred modes, whether the offsets are rounded, as torchvision's are.
    """
    # A build's id is a hash of this class's repr, and journals store that id. So the fields below
    # are left out of the repr.
    cubic: bool = field(default=False, repr=False)
    """With `antialias`, whether the filter is bicubic."""
    kept: float = field(default=1, repr=False)
    """For the centred modes, the share of each side of the area that is kept."""
    few_shapes: bool = field(default=False, repr=False)
    """Whether a rectangular input is padded further, to the smallest of `usual_sizes`."""
    nearest: bool = field(default=False, repr=False)
    """Whether each pixel is the nearest one, with no filter."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Resize:
        """Reads it from JSON, which has lists in place of tuples."""
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})  # type: ignore[arg-type]

    @cached_property
    def usual_sizes(self) -> list[tuple[int, int]]:
        """The input's width and height for common photos and video, the most common first."""
        exact = replace(self, few_shapes=False)
        images: list[tuple[int, int]] = list(_USUAL_IMAGES)
        if self.few_shapes:  # the full size is needed too, as it holds any image
            images.append((self.width, self.height))
        placed = (exact.place(*image) for image in images)
        return list(dict.fromkeys((each.canvas_width, each.canvas_height) for each in placed))

    def place(self, width: int, height: int) -> Placement:
        if self.mode == "short-side" and self.rectangular:
            return self._by_short_side(width, height)
        if self.mode in ("stretch", "short-side"):
            return Placement(self.width, self.height, 0, 0, self.width, self.height)
        if self.mode == "line":
            return self._as_line(width / height)
        if self.mode in CENTRED_MODES:
            return self._centred(width, height)

        scale = min(self.width / width, self.height / height)
        to_int = round if self.mode == "letterbox" or self.rounded else int
        new_width, new_height = max(1, to_int(width * scale)), max(1, to_int(height * scale))
        pad_x, pad_y = self.width - new_width, self.height - new_height
        if self.rectangular:
            pad_x, pad_y = pad_x % self.stride, pad_y % self.stride
        canvas = (new_width + pad_x, new_height + pad_y)
        if self.few_shapes:
            holding = (s for s in self.usual_sizes if s[0] >= canvas[0] and s[1] >= canvas[1])
            canvas = min(holding, key=math.prod)
            pad_x, pad_y = canvas[0] - new_width, canvas[1] - new_height
        if self.mode == "letterbox":
            return Placement(new_width, new_height, pad_x // 2, pad_y // 2, *canvas)
        return Placement(new_width, new_height, 0, 0, *canvas, None if self.rounded else scale)

    @property
    def takes_windows(self) -> bool:
        """Whether the detector can run a part of its input, and is faster for it."""
        return self.rectangular and self.mode in ("letterbox", "top-left") and not self.few_shapes

    def window(self, wanted: Bounds, canvas: tuple[int, int]) -> Bounds:
        """The smallest part of an input that holds `wanted` and that the detector can run.

        It lies on the stride's grid, so the network sees the same cells as in the whole input. It
        has at least as many pixels as a very thin image's input, because a graph that picks its
        best anchors fails if there are too few.
        """
        stride, sides = self.stride, []
        shortest = math.ceil(math.sqrt(max(self.width, self.height) / stride))
        if min(canvas) < shortest * stride:
            return Bounds(0, 0, *canvas)
        for low, high, room in zip(wanted[:2], wanted[2:], canvas, strict=True):
            cells = room // stride
            first, last = max(0, low // stride), min(cells, math.ceil(high / stride))
            length = max(shortest, last - first)
            first = min(max(0, (first + last - length) // 2), cells - length)
            sides.append((first * stride, (first + length) * stride))
        (left, right), (top, bottom) = sides
        return Bounds(left, top, right, bottom)

    def _as_line(self, aspect: float) -> Placement:
        """The text fills the height. It is squeezed if it is longer than the input can be."""
        length, canvas = self.height * aspect, self.width
        if self.rectangular:
            canvas = max(canvas, min(int(length), self.longest))
        return Placement(min(canvas, math.ceil(length)), self.height, 0, 0, canvas, self.height)

    def _centred(self, width: int, height: int) -> Placement:
        canvas = self.width, self.height
        sides = [int(side / self.kept) for side in canvas]
        across, down = sides
        if self.mode != "squash":
            scale = (min if self.mode == "border" else max)(across / width, down / height)
            # torchvision cuts the fraction off. timm does the other cases itself, and rounds.
            if self.mode == "border" or (self.rounded and across != down):
                sides = [max(1, round(side * scale)) for side in (width, height)]
            else:
                sides = [int(side * scale + 1e-6) for side in (width, height)]
        to_int = round if self.rounded else int
        left, top = (
            (room - side) // 2 if side < room else -to_int((side - room) / 2)
            for side, room in zip(sides, canvas, strict=True)
        )
        return Placement(sides[0], sides[1], left, top, *canvas)

    def _by_short_side(self, width: int, height: int) -> Placement:
        short, long = sorted((width, height))
        capped = long / short * self.width > self.longest
        exact_short = self.longest * short / long if capped else self.width
        new_short = round(exact_short)
        new_long = (
            min(long, self.longest) if new_short == short else int(exact_short * long / short)
        )
        sides = [max(self.stride, side - side % self.stride) for side in (new_short, new_long)]
        new_width, new_height = sides if width < height else reversed(sides)
        return Placement(new_width, new_height, 0, 0, new_width, new_height)
