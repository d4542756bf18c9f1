"""Detections from an export as it is, with no build and no server."""

from collections.abc import Sequence

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.detections import Detections
from boxcar.core.geometry import Resize
from boxcar.core.options import Options
from boxcar.families.analysis import Analysis
from boxcar.families.reading import Reading
from boxcar.families.tail import MOST_CANDIDATES
from boxcar.graph.session import RunError
from boxcar.steps.postprocess import Postprocessor
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit


def detected(
    analysis: Analysis,
    reading: Reading,
    resize: Resize,
    picture: Picture,
    labels: Sequence[str],
    options: Options,
) -> Detections:
    family = reading.family
    pixels, geometry = fit(picture, resize)
    rows: Array = np.empty((0, 6))
    try:
        outputs = analysis.session.run(analysis.inputs.feed(pixels, reading.recipe), np.float32)
        with np.errstate(all="ignore"):
            rows = family.decode(outputs, pixels.shape[1], pixels.shape[0])
    except RunError:
        pass  # some graphs with NMS inside fail when they find nothing
    best = rows[np.argsort(-rows[:, 4], kind="stable")[:MOST_CANDIDATES]]
    found = Postprocessor(family.task, family.nms, labels)(best, geometry, options)
    names = np.array([label.decode() for label in found["labels"]], object)
    size = (picture.width, picture.height)
    return Detections(found["boxes"], found["scores"], found["class_ids"], names, size)
