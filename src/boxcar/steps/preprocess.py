"""The first step: an encoded image becomes the detector's input."""

import cv2

from boxcar.core.arrays import Outputs
from boxcar.core.contract import GEOMETRY, PIXELS
from boxcar.core.geometry import Bounds, Geometry, Region
from boxcar.core.manifest import Manifest
from boxcar.vision.decode import OpenedImage, open_image
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.resize import fit


class Preprocessor:
    """Decodes and resizes an image. `open` reads only its header, and `finish` does the rest."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        cv2.setNumThreads(1)  # images share out the cores; a pool for each would fight for them
        lift_pillow_limit()

    def __call__(self, payload: bytes, region: Region = ()) -> Outputs:
        return self.finish(self.open(payload, region), region)

    def open(self, payload: bytes, region: Region = ()) -> OpenedImage:
        manifest = self._manifest
        # Reduced decoding would change a classifier's scores, and an embedding.
        resize = None if manifest.whole_image else manifest.resize
        return open_image(payload, manifest.limits, resize, stretch=True, region=region)

    def finish(self, image: OpenedImage, region: Region = ()) -> Outputs:
        if self._manifest.whole_image:
            from boxcar.steps.whole_image import first_step_outputs

            return first_step_outputs(image.decode(), self._manifest, region)
        pixels, geometry = fit(image.decode(), self._manifest.resize, region)
        return {PIXELS: pixels[None], GEOMETRY: geometry.to_array()[None]}

    def within(self, outputs: Outputs, window: Bounds | None) -> Outputs:
        """Cuts the detector's input down to a window, if the detector takes one."""
        if window is None or self._manifest.whole_image or not self._manifest.resize.takes_windows:
            return outputs
        pixels, whole = outputs[PIXELS][0], Geometry.from_array(outputs[GEOMETRY][0])
        part = self._manifest.resize.window(window, (pixels.shape[1], pixels.shape[0]))
        geometry = whole._replace(
            offset_x=whole.offset_x - part.left, offset_y=whole.offset_y - part.top
        )
        return {PIXELS: part.cut(pixels).copy()[None], GEOMETRY: geometry.to_array()[None]}
