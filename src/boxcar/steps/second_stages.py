"""Running a pipeline's second stages on the objects of one image."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array, Pixels
from boxcar.core.attributes import Attribute
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.detections import Detections, detections_from, joined
from boxcar.core.geometry import Bounds, Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import GivenObject, SecondStage
from boxcar.steps.postprocess import Postprocessor
from boxcar.vision.crops import Cut, corners_of, outlines_of, straightened, upright
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit
from boxcar.vision.tasks.registry import moved, outputs_of, with_shapes

_SAME_OBJECT_IOU = 0.5

Run = Callable[[str, Iterable[Pixels]], Iterable[Candidates]]
"""Gives the candidates of the model with this key, for each input in turn."""
Image = Callable[[], Pixels]
"""Gives the whole upright picture. It is called only if there is something to crop."""


@dataclass
class Level:
    """The objects of one detector."""

    found: Detections
    outlines: Array
    first_row: int = 0
    attributes: dict[str, tuple[Array, Attribute]] = field(default_factory=dict)
    """By key, the rows that were looked at and their values."""
    left_out: list[int] = field(default_factory=list)

    def rows_for(self, stage: SecondStage) -> Array:
        return np.flatnonzero(stage.wants(self.found.class_ids, self.found.boxes))

    def cut(self, image: Pixels, row: int, stage: SecondStage) -> Cut:
        if stage.crop == "corners":
            return straightened(image, self.outlines[row], stage.margin)
        return upright(image, self.found.boxes[row], stage.margin)


class SecondStages:
    def __init__(self, manifest: Manifest, run: Run) -> None:
        self._manifest, self._run = manifest, run
        self._models = manifest.then_models
        self._outputs = outputs_of(manifest)
        self._postprocessors = {
            stage.key: Postprocessor(model.task, model.nms, model.labels)
            for stage in manifest.then
            if stage.gives == "objects" and (model := self._models[stage.key])
        }

    def __call__(
        self,
        found: Detections,
        image: Image | None,
        masks: bool = True,
        given: GivenObject | None = None,
    ) -> Detections:
        """Adds the stages' objects and attributes. With no `image`, they look at nothing."""
        first = self._only(given, found.size) if given else Level(found, outlines_of(found))
        return self._together(list(self.levels(first, image, masks).values()), masks)

    def levels(self, first: Level, image: Image | None, masks: bool) -> dict[str | None, Level]:
        """Each detector's objects, by the key of its stage. The first detector's key is None."""
        levels: dict[str | None, Level] = {None: first}
        for stage in self._manifest.then:
            level = levels[stage.parent]
            rows = level.rows_for(stage) if image else np.zeros(0, int)
            level.left_out += rows[stage.max_crops :].tolist()
            rows = rows[: stage.max_crops]
            cuts = (level.cut(image(), row, stage) for row in rows if image)
            if stage.gives == "objects":
                found = self._objects(stage, cuts, rows + level.first_row, first.found.size, masks)
                first_row = sum(len(each.found) for each in levels.values())
                levels[stage.key] = Level(found, outlines_of(found), first_row)
            else:
                level.attributes[stage.key] = rows, self._values(stage, cuts)
        return levels

    def try_models(self) -> None:
        """Runs each model once, so that a picture with no objects still shows that all work."""
        for key, model in self._models.items():
            blank = np.zeros((model.resize.height, model.resize.width, 3), np.uint8)
            list(self._run(key, [blank]))

    def _answers(
        self, key: str, cuts: Iterable[Cut]
    ) -> Iterator[tuple[Candidates, Geometry, Bounds | Array]]:
        """Each crop's candidates. Crops are cut as the model takes them, and are not kept."""
        resize, places = self._models[key].resize, []

        def inputs() -> Iterator[Pixels]:
            for cut in cuts:
                pixels, geometry = fit(Picture.of(cut.pixels), resize)
                places.append((geometry, cut.place))
                yield pixels

        for index, candidates in enumerate(self._run(key, inputs())):
            yield candidates, *places[index]

    def _values(self, stage: SecondStage, cuts: Iterable[Cut]) -> Attribute:
        model = self._models[stage.key]
        answers = [candidates.rows for candidates, *_ in self._answers(stage.key, cuts)]
        if stage.gives == "vector":
            vectors = np.array([rows[0, BOX_COLUMNS:] for rows in answers], np.float32)
            vectors = np.nan_to_num(vectors.reshape(-1, model.columns - BOX_COLUMNS))
            return Attribute(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
        texts = [text_in(rows, model.labels) for rows in answers]
        scores = np.array([score for _, score in texts], np.float32)
        return Attribute(np.array([text for text, _ in texts], object), scores)

    def _objects(
        self,
        stage: SecondStage,
        cuts: Iterable[Cut],
        parents: Array,
        size: tuple[int, int],
        masks: bool,
    ) -> Detections:
        defaults, parts, owners = self._models[stage.key].defaults, [], []
        options = replace(defaults, masks=masks and defaults.masks)
        answers = self._answers(stage.key, cuts)
        for (candidates, geometry, place), parent in zip(answers, parents, strict=True):
            tensors = self._postprocessors[stage.key](candidates, geometry, options)
            if len(part := detections_from(tensors, stage.key)):
                parts.append(_in_image(part, place, size))
                owners += [parent] * len(part)
        found = joined(parts) if parts else Detections.none(size)
        rows = _each_once(found, inside := np.array(owners, np.int32))
        class_ids = found.class_ids[rows] + np.int32(stage.first_class)
        return replace(found[rows], class_ids=class_ids, parents=inside[rows])

    def _only(self, given: GivenObject, size: tuple[int, int]) -> Level:
        labels = self._manifest.labels
        label = labels[given.class_id] if 0 <= given.class_id < len(labels) else ""
        ids, score = np.array([given.class_id], np.int32), np.ones(1, np.float32)
        found = Detections(given.box[None], score, ids, np.array([label], object), size)
        return Level(found, given.corners[None])

    def _together(self, levels: list[Level], masks: bool) -> Detections:
        outputs = [spec for spec in self._outputs if masks or spec.name != "masks"]
        found = joined([with_shapes(replace(each.found, parents=None), outputs) for each in levels])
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


def text_in(rows: Array, labels: tuple[str, ...]) -> tuple[str, float]:
    """Spells the best row at each place, from the left. The score is the mean of theirs.

    A classifier's rows all lie in one place, and a reader has a row for each character.
    """
    rows = rows[rows[:, 4] > 0]
    best = rows[np.unique(rows[:, 0], return_index=True)[1]]
    text = "".join(labels[int(class_id)] for class_id in best[:, 5]).strip()
    return text, float(best[:, 4].mean()) if text else 0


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


def _each_once(found: Detections, parents: Array) -> Array:
    """The rows to keep, best first. An object in several crops goes to the first of those."""
    kept = np.ones(len(found), bool)
    for parent in np.unique(parents)[1:]:
        own, rivals = parents == parent, kept & (parents < parent)
        alike = overlaps(found.boxes[own], found.boxes[rivals]) > _SAME_OBJECT_IOU
        kept[own] = ~(alike & (found.class_ids[own, None] == found.class_ids[rivals])).any(axis=1)
    rows = np.flatnonzero(kept)
    return np.asarray(rows[np.argsort(-found.scores[rows], kind="stable")])
