"""The first step: an encoded image becomes the detector's input."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import cv2

from boxcar.core.arrays import Array
from boxcar.core.contract import GEOMETRY, PIXELS
from boxcar.core.manifest import Manifest
from boxcar.vision.decode import open_image
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.resize import fit

Admit = Callable[[int], AbstractContextManager[object]]
"""Takes the bytes that an image needs, and is held while it is decoded. It may refuse."""


class Preprocessor:
    def __init__(self, manifest: Manifest, admit: Admit = nullcontext) -> None:
        self._manifest = manifest
        self._admit = admit
        cv2.setNumThreads(1)  # instances share out the cores; a pool in each would fight for them
        lift_pillow_limit()

    def __call__(self, payload: bytes) -> dict[str, Array]:
        resize = self._manifest.resize
        image = open_image(payload, self._manifest.limits, resize, stretch=True)
        with self._admit(max(len(payload), 3 * image.pixels)):
            pixels, geometry = fit(image.decode(), resize)
        return {PIXELS: pixels[None], GEOMETRY: geometry.to_array()}
