"""Detections and their labels on a picture, in proportion to its size."""

import colorsys
import math
import subprocess
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxcar.core.arrays import Pixels
from boxcar.core.detections import Detections
from boxcar.vision.tasks.registry import tasks_of
from boxcar.vision.tasks.task import Colour

Rectangle = tuple[float, float, float, float]

_GOLDEN_RATIO = 0.618034  # steps of this keep neighbouring ids' hues far apart
_MIN_TEXT = 11
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Where fontconfig is absent, as on macOS, Windows and slim containers. Pillow searches for these.
_WIDE_FONTS = ("Arial Unicode.ttf", "msyh.ttc", "NotoSansCJK-Regular.ttc", "DejaVuSans.ttf")


def draw(pixels: Pixels, detections: Detections) -> Pixels:
    """Returns a copy with the detections on it."""
    # Pillow can draw straight into an RGBA array. It copies an RGB one in and out, which is slow.
    shared = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    image = Image.fromarray(shared)
    image.readonly = 0
    draw_on(image, detections)
    return np.asarray(cv2.cvtColor(shared, cv2.COLOR_RGBA2RGB), np.uint8)


def draw_on(image: Image.Image, detections: Detections) -> None:
    pen = ImageDraw.Draw(image)
    scale = (image.width / detections.size[0], image.height / detections.size[1])
    colours = [colour_of(class_id) for class_id in detections.class_ids.tolist()]
    side = math.sqrt(image.width * image.height)
    for task in tasks_of(detections):
        task.draw(image, detections, colours, max(1, round(side / 300)))

    boxes = (detections.boxes * np.tile(scale, 2)).tolist()
    size = max(_MIN_TEXT, round(side / 45))
    taken: list[Rectangle] = []
    tags = []
    for row, (box, colour) in enumerate(zip(boxes, colours, strict=True)):
        text = _caption(detections, row, size)
        # Fonts are found and cached by the letters that the usual one lacks.
        unusual = "".join(sorted(letter for letter in set(text) if not letter.isascii()))
        font = font_for(unusual, size) or ImageFont.load_default(size)
        taken.append(_place(box, font.getlength(text) + size / 2, size * 1.3, image.size, taken))
        tags.append((taken[-1], colour, text, font))
    for tag, colour, text, font in reversed(tags):  # the best ends on top
        pen.rectangle(tag, fill=colour)
        pen.text((tag[0] + size / 4, (tag[1] + tag[3]) / 2), text, "black", font, anchor="lm")


def _caption(found: Detections, row: int, size: int) -> str:
    """An object's label, score and texts. What no installed font can show is left out."""
    own = found.labels[row]
    label = own if font_for(own, size) else f"#{found.class_ids[row]}"
    texts = (each.values[row] for each in found.attributes.values() if each.scores is not None)
    shown = (
        "".join(letter if font_for(letter, size) else "?" for letter in t)
        for t in texts
        if t and t != own
    )
    return " | ".join([f"{label} {found.scores[row]:.2f}", *shown])


def colour_of(class_id: int) -> Colour:
    """A class's colour, which is light enough for black text."""
    hue = (0.13 + class_id * _GOLDEN_RATIO) % 1
    red, green, blue = (round(255 * part) for part in colorsys.hls_to_rgb(hue, 0.68, 1))
    return red, green, blue


def _place(
    box: list[float], width: float, height: float, image: tuple[int, int], taken: list[Rectangle]
) -> Rectangle:
    """Places a label above its box, or at another edge if it would hide a better one."""
    left = max(0, min(box[0], image[0] - width))
    tops = (box[1] - height, box[1], box[3] - height, box[3])
    inside = [max(0, min(top, image[1] - height)) for top in tops]
    places = [(left, top, left + width, top + height) for top in inside]
    return min(places, key=lambda place: sum(_overlap(place, other) for other in taken[:100]))


def _overlap(a: Rectangle, b: Rectangle) -> float:
    return max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))


@lru_cache(maxsize=512)
def font_for(label: str, size: int) -> Font | None:
    """A font that has the label's letters, or None if none is installed."""
    if label.isascii():
        return ImageFont.load_default(size)
    for name in (*_installed_for(label), *_WIDE_FONTS):
        try:
            font = ImageFont.truetype(name, size)
        except OSError:
            continue
        missing = bytes(font.getmask("\U0010fffd"))
        if all(letter.isspace() or bytes(font.getmask(letter)) != missing for letter in label):
            return font
    return None


@lru_cache(maxsize=512)
def _installed_for(label: str) -> list[str]:
    letters = " ".join(f"{ord(letter):x}" for letter in sorted(set(label)))
    command = ["fc-match", "--format=%{file}", f"sans:charset={letters}"]
    try:
        return [subprocess.run(command, capture_output=True, text=True, timeout=10).stdout]
    except (OSError, subprocess.SubprocessError):
        return []
