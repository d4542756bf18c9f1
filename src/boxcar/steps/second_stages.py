"""Running a pipeline's second stages on the objects of one image."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeVar

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.attributes import Attribute
from boxcar.core.candidates import Candidates
from boxcar.core.detections import Detections, detections_from, joined
from boxcar.core.geometry import Bounds, Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import SecondStage
from boxcar.steps.postprocess import Postprocessor
from boxcar.steps.stage_values import values_of
from boxcar.steps.text_reading import Place, inputs_of
from boxcar.vision.crops import (
    FACE_SIZE,
    Cut,
    aligned_face,
    corners_of,
    outlines_of,
    straightened,
    upright,
)
from boxcar.vision.parents import each_once, parents_of
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit
from boxcar.vision.tasks.registry import moved, outputs_of, with_shapes

T = TypeVar("T")

Run = Callable[[str, Iterable[Pixels]], Iterable[Candidates]]
"""Gives the candidates of the model with this key, for each input in turn."""
Image = Callable[[], Pixels]
"""Gives the whole upright picture. It is called only if there is something to crop."""


@dataclass
class Level:
    """The objects that one of a pipeline's detectors found, and what later stages say of them."""

    found: Detections
    first_row: int = 0
    due: Mapping[str, Sequence[int]] | None = None
    """By key, the only rows that a stage may run on. None for all."""
    attributes: dict[str, tuple[Array, Attribute]] = field(default_factory=dict)
    """By key, the rows that a stage ran on and their values."""
    left_out: list[int] = field(default_factory=list)

    def rows_for(self, stage: SecondStage) -> Array:
        rows = np.flatnonzero(stage.wants(self.found.class_ids, self.found.boxes))
        return rows if self.due is None else rows[np.isin(rows, self.due.get(stage.key, ()))]

    def cut(
        self, image: Pixels, row: int, stage: SecondStage, size: tuple[int, int] = FACE_SIZE
    ) -> Cut:
        """`size` is the model's input, which a face is aligned to."""
        found = self.found
        if stage.crop == "face" and found.keypoints is not None:
            return aligned_face(image, found.keypoints[row, :, :2], size, stage.margin)
        if stage.crop == "corners":
            return straightened(image, outlines_of(found)[row], stage.margin)
        return upright(image, found.boxes[row], stage.margin)


class SecondStages:
    """Runs each stage on the crops of its parent's objects, and joins all the answers.

    Photos and tracked objects both come through here. It keeps no state between calls.
    """

    def __init__(self, manifest: Manifest, run: Run) -> None:
        self._stages, self._models, self._run = manifest.then, manifest.then_models, run
        self._outputs = outputs_of(manifest)
        self._postprocessors = {
            stage.key: Postprocessor(model.task, model.nms, model.labels)
            for stage in manifest.then
            if stage.gives == "objects" and (model := self._models[stage.key])
        }

    def __call__(
        self,
        found: Detections,
        image: Image,
        masks: bool = True,
        due: Mapping[str, Sequence[int]] | None = None,
    ) -> Detections:
        """Adds the stages' objects and attributes. `due` is as in `Level`."""
        levels = self.levels(Level(found, due=due), image, masks)
        return self._together(list(levels.values()), masks)

    def levels(self, first: Level, image: Image, masks: bool) -> dict[str | None, Level]:
        """Each detector's objects, by the key of its stage. The first detector's key is None."""
        levels: dict[str | None, Level] = {None: first}
        for stage in (each for each in self._stages if not each.shares):
            level, resize = levels[stage.parent], self._models[stage.key].resize
            rows = level.rows_for(stage)
            level.left_out += rows[stage.max_crops :].tolist()
            rows = rows[: stage.max_crops]
            cuts = (level.cut(image(), row, stage, (resize.width, resize.height)) for row in rows)
            if stage.gives == "objects":
                found = self._objects(stage, cuts, level, rows, masks)
                levels[stage.key] = Level(found, sum(len(each.found) for each in levels.values()))
            else:
                level.attributes |= {key: (rows, each) for key, each in self._values(stage, cuts)}
        return levels

    def try_models(self) -> None:
        """Runs each model once, so that a picture with no objects still shows that all work."""
        for key, model in self._models.items():
            blank = np.zeros((model.resize.height, model.resize.width, 3), np.uint8)
            list(self._run(key, [blank]))

    def _answers(
        self, key: str, crops: Iterable[tuple[Pixels, T]]
    ) -> Iterator[tuple[Candidates, Geometry, T]]:
        """Yields each crop's candidates, its geometry and its note. A sent crop is not kept."""
        resize, notes = self._models[key].resize, []

        def inputs() -> Iterator[Pixels]:
            for crop, note in crops:
                pixels, geometry = fit(Picture.of(crop), resize)
                notes.append((geometry, note))
                yield pixels

        for index, candidates in enumerate(self._run(key, inputs())):
            yield candidates, *notes[index]

    def _values(self, first: SecondStage, cuts: Iterable[Cut]) -> Iterator[tuple[str, Attribute]]:
        """Runs a model once for each crop, and yields the key and the values of each head."""
        model = self._models[first.key]
        reader = max(model.heads.values(), key=lambda head: head.ctc_steps)
        parts: Iterator[tuple[Pixels, tuple[int, Place]]] = (
            (pixels, (number, place))
            for number, cut in enumerate(cuts)
            for pixels, place in inputs_of(cut.pixels, model.resize, reader)
        )
        by_crop = groupby(self._answers(first.key, parts), lambda answer: answer[2][0])
        crops = [[(found.rows, place) for found, _, (_, place) in own] for _, own in by_crop]
        for stage in (each for each in self._stages if each.model == first.key):
            yield stage.key, values_of(stage, model, crops)

    def _objects(
        self, stage: SecondStage, cuts: Iterable[Cut], level: Level, rows: Array, masks: bool
    ) -> Detections:
        """The objects in the crops of these rows, each once, and each with its own parent."""
        defaults, size, parts, sources = self._models[stage.key].defaults, level.found.size, [], []
        options = replace(defaults, masks=masks and defaults.masks)
        answers = self._answers(stage.key, cuts)
        for (candidates, geometry, place), row in zip(answers, rows, strict=True):
            tensors = self._postprocessors[stage.key](candidates, geometry, options)
            if len(part := detections_from(tensors, stage.key)):
                parts.append(_in_image(part, place, size))
                sources += [row] * len(part)
        if not parts:
            return replace(Detections.none(size), parents=np.zeros(0, np.int32))
        found, found_in = joined(parts), np.array(sources)
        kept = each_once(found, found_in)
        rivals = np.flatnonzero(stage.is_for(level.found.class_ids))
        places = np.searchsorted(rivals, found_in[kept])
        parents = rivals[parents_of(found.boxes[kept], level.found[rivals], places)]
        is_wanted = np.isin(parents, rows)  # a neighbour's part is left to that neighbour
        found = found[kept[is_wanted]]
        return replace(
            found,
            class_ids=found.class_ids + np.int32(stage.first_class),
            parents=(parents[is_wanted] + level.first_row).astype(np.int32),
        )

    def _together(self, levels: list[Level], masks: bool) -> Detections:
        outputs = [spec for spec in self._outputs if masks or spec.name != "masks"]
        dropped = {"parents": None} if masks else {"parents": None, "masks": None}
        found = joined([with_shapes(replace(each.found, **dropped), outputs) for each in levels])  # type: ignore[arg-type]
        attributes, left_out = {}, np.zeros(len(found), bool)
        parents = np.full(len(found), -1, np.int32)
        for level in levels:
            left_out[level.first_row :][level.left_out] = True
            if level.found.parents is not None:
                parents[level.first_row :][: len(level.found)] = level.found.parents
            for key, (rows, some) in level.attributes.items():
                attributes[key] = some.spread(rows + level.first_row, len(found))
        found = replace(found, attributes=attributes, left_out=left_out)
        return replace(found, parents=parents) if len(levels) > 1 else found


def _in_image(found: Detections, place: Bounds | Array, size: tuple[int, int]) -> Detections:
    """A crop's objects, in the image's pixels."""
    if isinstance(place, Bounds):
        return moved(found, place.left, place.top, size)

    def unwarped(points: Array) -> Array:
        flat = np.ascontiguousarray(points).reshape(1, -1, 2)
        return np.asarray(cv2.perspectiveTransform(flat, place)).reshape(points.shape)

    outlines = unwarped(corners_of(found.boxes) if found.corners is None else found.corners)
    hulls = np.hstack([outlines.min(axis=1), outlines.max(axis=1)])
    keypoints = found.keypoints
    if keypoints is not None:
        places = unwarped(keypoints[..., :2]).clip(0, size)
        keypoints = np.dstack([places, keypoints[..., 2]]).astype(np.float32)
    return replace(
        found,
        boxes=hulls.clip(0, size * 2).astype(np.float32),
        keypoints=keypoints,
        corners=None if found.corners is None else outlines,
        size=size,
    )
