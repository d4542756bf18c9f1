"""The first step: an encoded image becomes the detector's input."""

import cv2

from boxcar.core.arrays import Array
from boxcar.core.contract import GEOMETRY, PIXELS
from boxcar.core.manifest import Manifest
from boxcar.vision.decode import decode
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.resize import fit


class Preprocessor:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        cv2.setNumThreads(1)  # instances share out the cores; a pool in each would fight for them
        lift_pillow_limit()

    def __call__(self, payload: bytes) -> dict[str, Array]:
        resize = self._manifest.resize
        pixels, geometry = fit(decode(payload, self._manifest.limits, resize), resize)
        return {PIXELS: pixels[None], GEOMETRY: geometry.to_array()}
