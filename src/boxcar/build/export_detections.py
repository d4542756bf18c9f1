"""Detections from an export as it is, with no build and no server."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxcar.build.coco import COCO_80
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.detections import Detections, detections_from
from boxcar.core.geometry import Resize
from boxcar.core.options import Options
from boxcar.families.analysis import Analysis
from boxcar.families.reading import Reading
from boxcar.graph.session import RunError
from boxcar.steps.postprocess import Postprocessor
from boxcar.steps.text_encoder import scored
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
    """Runs the untouched export on a picture, and decodes its outputs in numpy."""
    family = reading.family
    pixels, geometry = fit(picture, resize)
    found = Candidates(np.empty((0, BOX_COLUMNS + family.own_columns())))
    try:
        outputs = analysis.session.run(analysis.inputs.feed(pixels, reading.recipe), np.float32)
        with np.errstate(all="ignore"):
            found = family.candidates(outputs, pixels.shape[1], pixels.shape[0])
    except RunError:
        pass  # some graphs with NMS inside fail when they find nothing
    if phrases := family.export.overrides.phrases:
        labels = labels or COCO_80  # with no default phrases, it has the vectors of only these
        if family.own_columns():  # the build's further phrases must not take any box
            found = Candidates(scored(found.rows, phrases.vectors[: len(labels)]))
    best = replace(found, rows=found.rows[np.argsort(-found.rows[:, 4], kind="stable")])
    postprocess = Postprocessor(family.task, family.nms, labels)
    return detections_from(postprocess(best, geometry, options), family.name)
