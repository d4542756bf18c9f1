"""A second stage's model that is served by itself. Its one crop is the image, or its region.

The model takes the detector's place, so the first step makes its input and the last step makes
one row of its candidates.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from boxcar.core.arrays import Array, Outputs, Pixels
from boxcar.core.attributes import Attribute
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOXES_TASK, GEOMETRY, PIXELS
from boxcar.core.detections import detections_from, tensors_of
from boxcar.core.errors import ServerError
from boxcar.core.geometry import Bounds, Geometry, Region
from boxcar.core.manifest import Manifest
from boxcar.core.options import Options
from boxcar.core.whole_image import LINE_PARTS, PART_PLACES
from boxcar.steps.postprocess import Postprocessor
from boxcar.steps.stage_values import Answers, reported_classes, values_of
from boxcar.steps.text_reading import Place, inputs_of
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit


def first_step_outputs(picture: Picture, manifest: Manifest, region: Region) -> Outputs:
    """The model's input, and the image's size. A CTC reader also gets all the image's parts."""
    (head,), resize = manifest.heads.values(), manifest.resize
    crop = Bounds.of(region, *picture.pixels.shape[1::-1]).cut(picture.pixels)
    cuts, places = zip(*inputs_of(crop, resize, head), strict=True)
    parts = [fit(Picture.of(each), resize)[0] for each in cuts]
    geometry = Geometry(1, 1, 0, 0, picture.width, picture.height)
    outputs = {PIXELS: parts[0], GEOMETRY: geometry.to_array()}
    if manifest.reads_in_parts:
        widths = [each.shape[1] for each in parts]
        outputs |= {LINE_PARTS: np.hstack(parts), PART_PLACES: np.column_stack([places, widths])}
    return {name: np.ascontiguousarray(values[None]) for name, values in outputs.items()}


def parts_in(line_parts: Array, part_places: Array) -> tuple[list[Pixels], list[Place]]:
    """Divides the two tensors of `first_step_outputs` into a copy of each part, and its place."""
    ends = part_places[:-1, -1].cumsum().astype(int)
    places = [Place(int(row[0]), int(row[1]), row[2], row[3]) for row in part_places.tolist()]
    return [each.copy() for each in np.split(line_parts, ends, axis=1)], places


class WholeImageRow:
    """Makes the answer's one row. A request's options can drop it, as they would an object."""

    def __init__(self, manifest: Manifest) -> None:
        assert manifest.whole_image is not None
        self._stage, self._labels = manifest.whole_image, manifest.labels
        self._model = replace(manifest, labels=self._stage.values)
        self._postprocess = Postprocessor(BOXES_TASK, False, manifest.labels)

    def __call__(self, answers: Answers, geometry: Geometry, options: Options) -> Outputs:
        value = values_of(self._stage, self._model, [answers])
        box = (0, 0, geometry.width, geometry.height)
        rows = [(*box, *each) for each in self._scores_and_ids(answers, value)]
        candidates = Candidates(np.array(rows, np.float32))
        outputs = self._postprocess(candidates, geometry, replace(options, max_detections=1))
        found = detections_from(outputs, self._model.name)
        attributes = {self._stage.key: value.rows(slice(len(found)))}
        return tensors_of(replace(found, attributes=attributes))

    def _scores_and_ids(self, answers: Answers, value: Attribute) -> list[tuple[float, float]]:
        """The scores and class ids that the row may have, the best first."""
        stage = self._stage
        if stage.task != "classify":
            return [(1 if value.scores is None else float(value.scores[0]), 0)]
        rows = self._model.heads[stage.key].rows_in(answers[0][0])
        if len(reported := reported_classes(rows, stage)):
            return [(score, class_id) for score, class_id in reported[:, 4:6].tolist()]
        if stage.threshold is None:
            raise ServerError("The classifier's scores for this image are not numbers.")
        return [(1 - float(rows[:, 4].max(initial=0)), len(self._labels) - 1)]
