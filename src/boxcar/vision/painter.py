"""What `Detections.draw` does. Pillow is an extra, so it is imported on first use."""

from typing import Any

import numpy as np

from boxcar.core.arrays import ChannelOrder, Pixels
from boxcar.core.detections import Detections
from boxcar.core.errors import needs_extra


def paint(detections: Detections, image: Any, channel_order: ChannelOrder) -> Pixels:
    with needs_extra("media"):
        from boxcar.vision.draw import draw
        from boxcar.vision.images import as_rgb

        drawn = draw(as_rgb(image, channel_order), detections)
    return drawn if channel_order == "rgb" else np.ascontiguousarray(drawn[..., ::-1])
