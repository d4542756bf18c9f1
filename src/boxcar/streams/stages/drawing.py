"""Draws a frame's zones, lines, counts and tracks on it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxcar.core.arrays import Pixels
from boxcar.streams.stages.plane import Point
from boxcar.streams.stages.stage import Scene
from boxcar.streams.stream import Stream
from boxcar.vision.draw import draw_on, font_for

_ZONE, _IGNORED, _LINE = (0, 200, 255), (170, 170, 170), (255, 120, 200)
_FILL_OPACITY = 36


def draw_scene(pixels: Pixels, scene: Scene, settings: Stream, counts: Mapping[str, Any]) -> Pixels:
    """Returns an annotated copy of the frame. `counts` are as `Counts.to_dict` gives them."""
    image = Image.fromarray(pixels)
    for name, zone in settings.zones.items():
        if zone.ignore:
            _draw_shape(image, zone.polygon, _IGNORED, name, "ignored")
        else:
            figures = "{occupancy} now, {entered} entered".format_map(counts["zones"][name])
            _draw_shape(image, zone.polygon, _ZONE, name, figures)
    for name, line in settings.lines.items():
        figures = ", ".join(f"{count} {way}" for way, count in counts["lines"][name].items())
        _draw_shape(image, line.points, _LINE, name, figures)
    found = scene.published
    if (ids := scene.published_track_ids) is not None:
        labels = [f"{label} #{id}" for label, id in zip(found.labels, ids, strict=True)]
        found = replace(found, labels=np.array(labels, object))
    draw_on(image, found)
    return np.array(image, np.uint8)


def _draw_shape(
    image: Image.Image, points: Sequence[Point], colour: tuple[int, ...], name: str, figures: str
) -> None:
    pen, side = ImageDraw.Draw(image, "RGBA"), math.sqrt(image.width * image.height)
    corners = [(x * (image.width - 1), y * (image.height - 1)) for x, y in points]
    if len(corners) > 2:
        pen.polygon(corners, fill=(*colour, _FILL_OPACITY))
    pen.line([*corners, corners[0]], colour, max(2, round(side / 250)))
    size = max(11, round(side / 40))
    font = font_for(name, size)
    text = f"{name}: {figures}" if font else figures  # no font may have the name's letters
    font = font or ImageFont.load_default(size)
    width, height = font.getlength(text) + size / 2, size * 1.3
    x, y = min(corners, key=sum)
    x, y = max(0, min(x, image.width - width)), min(y, image.height - height)
    pen.rectangle((x, y, x + width, y + height), colour)
    pen.text((x + size / 4, y + height / 2), text, "black", font, anchor="lm")
