"""The first step: an encoded image becomes the detector's input."""

import cv2

from boxcar.core.arrays import Outputs
from boxcar.core.contract import GEOMETRY, PIXELS
from boxcar.core.manifest import Manifest
from boxcar.vision.decode import OpenedImage, open_image
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.resize import fit


class Preprocessor:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        cv2.setNumThreads(1)  # images share out the cores; a pool for each would fight for them
        lift_pillow_limit()

    def __call__(self, payload: bytes) -> Outputs:
        return self.finish(self.open(payload))

    def open(self, payload: bytes) -> OpenedImage:
        return open_image(payload, self._manifest.limits, self._manifest.resize, stretch=True)

    def finish(self, image: OpenedImage) -> Outputs:
        pixels, geometry = fit(image.decode(), self._manifest.resize)
        return {PIXELS: pixels[None], GEOMETRY: geometry.to_array()}
