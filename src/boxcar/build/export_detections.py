"""Detections from an export as it is, with no build and no server."""

from collections.abc import Sequence

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.detections import Detections, detections_from
from boxcar.core.geometry import Resize
from boxcar.core.options import Options
from boxcar.core.prototypes import without_prototypes
from boxcar.families.analysis import Analysis
from boxcar.families.reading import Reading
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
    rows: Array = np.empty((0, BOX_COLUMNS + family.own_columns()))
    try:
        outputs = analysis.session.run(analysis.inputs.feed(pixels, reading.recipe), np.float32)
        with np.errstate(all="ignore"):
            rows = family.decode(outputs, pixels.shape[1], pixels.shape[0])
    except RunError:
        pass  # some graphs with NMS inside fail when they find nothing
    own = without_prototypes(rows)
    best = np.vstack([own[np.argsort(-own[:, 4], kind="stable")], rows[len(own) :]])
    postprocess = Postprocessor(family.task, family.nms, labels)
    return detections_from(postprocess(best, geometry, options), family.name)
