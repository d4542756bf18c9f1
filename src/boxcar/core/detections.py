"""`Detections`, the result that everything takes and returns, and its conversions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxcar.core import rle
from boxcar.core.arrays import Array, ChannelOrder
from boxcar.core.attributes import Attribute, attributes_in, joined_attributes, tensor_of, texts_of
from boxcar.core.contract import LEFT_OUT, OUTPUTS, PARENTS, SCORES_SUFFIX
from boxcar.core.errors import ServerError, UsageError

SEEN = 0.5
"""The confidence from which a keypoint is drawn, and counts as visible."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best score first.

    Each array has one row for each object. It is frozen, and indexing gives a new one, as in
    `found[found.labels == "person"]`. A pipeline's further objects follow the first detector's,
    those of each of its detectors in turn.
    """

    boxes: NDArray[np.float32]
    """[N, 4]: x1, y1, x2, y2 in pixels of the upright image."""
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int32]
    labels: NDArray[np.object_]
    """[N] of `str`; an array, so that `labels == "person"` is a mask."""
    size: tuple[int, int]
    """Width and height of the upright image."""
    masks: NDArray[np.object_] | None = None
    """[N] of `str`: the `counts` of COCO's compressed RLE, over the whole image."""
    keypoints: NDArray[np.float32] | None = None
    """[N, K, 3]: x, y and confidence."""
    corners: NDArray[np.float32] | None = None
    """[N, 4, 2]: a rotated box's corners, in order around it. `boxes` holds their hull."""
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """The values that a pipeline's second stages give each object, by their keys."""
    parents: NDArray[np.int32] | None = None
    """[N]: the row of the object that each lies in, or -1."""
    left_out: NDArray[np.bool_] | None = None
    """[N]: whether an object was past a pipeline's limit on crops."""

    @classmethod
    def none(cls, size: tuple[int, int]) -> Detections:
        boxes = np.zeros((0, 4), np.float32)
        return cls(boxes, boxes[:, 0], np.zeros(0, np.int32), np.zeros(0, object), size)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: ArrayLike | slice) -> Detections:
        """The detections picked by a mask, indices, a slice or one index.

        `parents` are renumbered, and are -1 where the parent is not picked.
        """
        index: Any = which
        rows = np.atleast_1d(np.arange(len(self))[index])
        picked = {name: values[rows] for name, values in columns_of(self).items()}
        if self.parents is not None:
            new_rows = np.full(len(self) + 1, -1, np.int32)
            new_rows[rows] = np.arange(len(rows))
            picked["parents"] = new_rows[self.parents[rows]]
        attributes = {key: each.rows(rows) for key, each in self.attributes.items()}
        return replace(self, attributes=attributes, **picked)

    def mask(self, index: int) -> NDArray[np.bool_]:
        """One detection's mask, [height, width]."""
        whole = np.zeros(self.size[::-1], bool)
        part, left, top = self._cropped_mask(index)
        whole[top : top + part.shape[0], left : left + part.shape[1]] = part
        return whole

    def polygons(self, index: int) -> list[NDArray[np.int32]]:
        """The outline of each piece of one detection's mask, as [points, 2], without its holes."""
        import cv2

        part, left, top = self._cropped_mask(index)
        how = (cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        outlines = cv2.findContours(part.view(np.uint8), *how)[0] if part.size else ()
        return [np.asarray(outline[:, 0] + (left, top), np.int32) for outline in outlines]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, without the digits that float32 does not hold."""
        columns = (self.labels, self.class_ids, self.scores, self.boxes)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        found = [
            {
                "label": label,
                "class_id": class_id,
                "score": round(score, 6),
                "box": [round(side, 2) for side in box],
            }
            for label, class_id, score, box in rows
        ]
        for key, values in self._shapes().items():
            for entry, value in zip(found, values, strict=True):
                entry[key] = value
        for key, attribute in self.attributes.items():
            for row, entry in enumerate(found):
                if value := attribute.to_dict(row):
                    entry.setdefault("attributes", {})[key] = value
        if self.parents is not None:
            for row, parent in enumerate(self.parents.tolist()):
                if parent >= 0:
                    found[row]["parent"] = parent
        if self.left_out is not None:
            for row in np.flatnonzero(self.left_out):
                found[row]["left_out"] = True
        return {"width": self.size[0], "height": self.size[1], "detections": found}

    def to_coco(
        self, image_id: int | str, category_ids: Mapping[str, int] | None = None
    ) -> list[dict[str, Any]]:
        """Rows of a COCO results file.

        `category_ids` maps labels to a dataset's ids, and labels that it lacks are left out.
        Without it, the model's own ids are used.
        """
        rows = []
        for found in self.to_dict()["detections"]:
            if category_ids is None or found["label"] in category_ids:
                rows.append(coco_row(found, image_id, self.size, category_ids))
        return rows

    def to_supervision(self) -> Any:
        """A `supervision.Detections`. Needs the supervision package."""
        import supervision

        data: dict[str, Any] = {"class_name": self.labels.astype(str)}
        own = {"keypoints": self.keypoints, "xyxyxyxy": self.corners, PARENTS: self.parents}
        for key, attribute in self.attributes.items():
            own |= {key: attribute.values, key + SCORES_SUFFIX: attribute.scores}
        for key, values in own.items():
            if values is not None:
                data[key] = values.copy()
        masks = None
        if self.masks is not None:
            masks = np.zeros((len(self), *self.size[::-1]), bool)
            for index in range(len(self)):
                masks[index] = self.mask(index)
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=masks,
            confidence=self.scores.copy(),
            class_id=self.class_ids.astype(int),
            data=data,
        )

    def draw(self, image: Any, channel_order: ChannelOrder = "rgb") -> NDArray[np.uint8]:
        """Returns a copy of `image` as an array, with the shapes and labels drawn on it.

        `image` is anything that `Client.detect` takes.
        """
        return _painter(self, image, channel_order)

    def _cropped_mask(self, index: int) -> tuple[NDArray[np.bool_], int, int]:
        if self.masks is None:
            raise UsageError("There are no masks. They need a segmentation model, and masks=True.")
        return rle.cropped(self.masks[index], self.size[1])

    def _shapes(self) -> dict[str, list[Any]]:
        shapes: dict[str, list[Any]] = {}
        if self.masks is not None:
            shapes["mask"] = [{"size": [*self.size[::-1]], "counts": each} for each in self.masks]
        if self.keypoints is not None:
            shapes["keypoints"] = [
                [[round(x, 2), round(y, 2), round(confidence, 4)] for x, y, confidence in points]
                for points in self.keypoints.tolist()
            ]
        if self.corners is not None:
            shapes["corners"] = self.corners.astype(float).round(2).tolist()
        return shapes


def columns_of(detections: Detections) -> dict[str, Any]:
    """Its arrays that have a row for each detection, by name."""
    return {key: each for key, each in vars(detections).items() if isinstance(each, np.ndarray)}


def joined(parts: Sequence[Detections]) -> Detections:
    """The rows of all the parts, which have the same columns and are of one image."""
    every = [columns_of(part) for part in parts]
    first_rows = accumulate(map(len, parts), initial=0)
    for columns, first in zip(every, first_rows, strict=False):
        if PARENTS in columns:
            parents = columns[PARENTS]
            columns[PARENTS] = np.where(parents >= 0, parents + np.int32(first), parents)
    attributes = {
        key: joined_attributes([part.attributes[key] for part in parts])
        for key in parts[0].attributes
    }
    whole = {name: np.concatenate([each[name] for each in every]) for name in every[0]}
    return replace(parts[0], attributes=attributes, **whole)


def roots_of(found: Detections) -> Array:
    """For each row, the row of the outermost object that it lies in, or else its own."""
    rows = np.arange(len(found))
    if found.parents is not None:
        rows = np.where(found.parents < 0, rows, found.parents)
        for _ in range(len(found).bit_length()):  # each pass doubles the levels that are climbed
            rows = rows[rows]
    return rows


Painter = Callable[[Detections, Any, ChannelOrder], NDArray[np.uint8]]
_painter: Painter


def set_painter(painter: Painter) -> None:
    """Gives `Detections.draw` its code, which lives in `vision`. `import boxcar` calls this."""
    global _painter
    _painter = painter


def is_visible(keypoint: Sequence[float], size: tuple[int, int]) -> bool:
    """Whether a keypoint is confident and in the picture. One on the edge was clipped to it."""
    x, y, confidence = keypoint
    return confidence >= SEEN and 0 < x < size[0] and 0 < y < size[1]


def coco_row(
    found: Mapping[str, Any],
    image_id: int | str,
    size: tuple[int, int],
    category_ids: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """One entry of `to_dict`'s detections in COCO's form."""
    x1, y1, x2, y2 = found["box"]
    row = {
        "image_id": image_id,
        "category_id": found["class_id"] if category_ids is None else category_ids[found["label"]],
        "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
        "score": found["score"],
    }
    if "track_id" in found:
        row["track_id"] = found["track_id"]
    if "attributes" in found:  # CVAT reads this key
        row["attributes"] = {key: each["value"] for key, each in found["attributes"].items()}
    if "mask" in found:
        row["segmentation"] = found["mask"]
    if "corners" in found:
        row["segmentation"] = [[value for corner in found["corners"] for value in corner]]
    if "keypoints" in found:
        points = [(*each[:2], 2 if is_visible(each, size) else 0) for each in found["keypoints"]]
        row["keypoints"] = [value for point in points for value in point]
        row["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
    return row


def coco_area(row: Mapping[str, Any]) -> float:
    """The area of a `coco_row`'s mask or outline, or else of its box."""
    match row.get("segmentation"):
        case {"counts": counts}:
            return rle.area_of(counts)
        case [_, *_] as outlines:
            points = (np.reshape(outline, (-1, 2)).T for outline in outlines)
            doubled = sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) for x, y in points)
            return round(float(doubled) / 2, 2)
    return round(float(row["bbox"][2] * row["bbox"][3]), 2)


def detections_from(tensors: Mapping[str, Array], model: str) -> Detections:
    """Makes `Detections` from the ensemble's outputs. Its arrays are copies, and may be written."""
    if any(spec.name not in tensors for spec in OUTPUTS):
        raise ServerError(f"{model} is not a boxcar detector. Check the model's name.")
    width, height = tensors["size"].tolist()
    rows = len(tensors["scores"])
    return Detections(
        boxes=np.array(tensors["boxes"], np.float32),
        scores=np.array(tensors["scores"], np.float32),
        class_ids=np.array(tensors["class_ids"], np.int32),
        labels=texts_of(tensors["labels"]),
        size=(width, height),
        masks=_masks(tensors),
        keypoints=_floats(tensors, "keypoints"),
        corners=_floats(tensors, "corners"),
        attributes=attributes_in(tensors, rows) if len(tensors) > len(OUTPUTS) else {},
        parents=np.array(tensors[PARENTS], np.int32) if PARENTS in tensors else None,
        left_out=np.array(tensors[LEFT_OUT], bool) if LEFT_OUT in tensors else None,
    )


def tensors_of(found: Detections) -> dict[str, Array]:
    """The ensemble's outputs for these detections."""
    tensors = columns_of(found) | {"size": np.array(found.size, np.int32)}
    for key, (values, scores) in found.attributes.items():
        tensors[key] = values
        if scores is not None:
            tensors[key + SCORES_SUFFIX] = scores
    return {key: tensor_of(each) if each.dtype == object else each for key, each in tensors.items()}


def _masks(tensors: Mapping[str, Array]) -> Array | None:
    """The masks as text. None if there are none, or if the request left them out."""
    masks = tensors.get("masks")
    if masks is None or not all(masks):
        return None
    return texts_of(masks)


def _floats(tensors: Mapping[str, Array], name: str) -> Array | None:
    return np.array(tensors[name], np.float32) if name in tensors else None
