"""Inputs for the trained second stages in ../shared."""

import json

import numpy as np
from PIL import Image

from boxcar.vision.crops import upright

ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
SLOT_CONFIG = f"""\
max_plate_slots: 9
alphabet: '{ALPHABET}'
pad_char: '_'
img_height: 64
img_width: 128
image_color_mode: rgb
"""
# Those of plate_text_and_colour.onnx. Its 42 Chinese characters are stood in for by others.
CHINESE = [chr(0x4E00 + each) for each in range(43)]
PLATE_CHARACTERS = ["#", *CHINESE[:41], *"0123456789ABCDEFGHJKLMNPQRSTUVWXYZ", *CHINESE[41:]]


def rgb(file):
    return np.asarray(Image.open(file).convert("RGB"))


def plate_crops(shared):
    """The box of each plate that the reference finds, by the plate's true text."""
    truth = json.loads((shared / "data/plates/truth.json").read_text())
    found = json.loads((shared / "golden/plates.json").read_text())
    return {
        (name, text): upright(
            rgb(shared / "data/plates/images" / name), np.float32(rows[0][2:6])
        ).pixels
        for name, text in truth.items()
        if (rows := found[name])
    }
