"""`Detections`, the result that everything takes and returns, and its conversions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxcar.core import rle
from boxcar.core.arrays import Array, ChannelOrder
from boxcar.core.contract import OUTPUTS
from boxcar.core.errors import ServerError, UsageError

SEEN = 0.5
"""The confidence from which a keypoint is drawn, and counts as visible."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best score first."""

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

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: ArrayLike | slice) -> Detections:
        """The detections picked by a mask, indices, a slice or one index."""
        index: Any = which
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **{name: values[rows] for name, values in columns_of(self).items()})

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
        for key, values in {"keypoints": self.keypoints, "xyxyxyxy": self.corners}.items():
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
        """A copy of `image`, as an array, with shapes and labels. Takes what `detect` takes."""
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
    if "mask" in found:
        row["segmentation"] = found["mask"]
    if "corners" in found:
        row["segmentation"] = [[value for corner in found["corners"] for value in corner]]
    if "keypoints" in found:
        points = [(*point[:2], 2 * is_visible(point, size)) for point in found["keypoints"]]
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
    return Detections(
        boxes=np.array(tensors["boxes"], np.float32),
        scores=np.array(tensors["scores"], np.float32),
        class_ids=np.array(tensors["class_ids"], np.int32),
        labels=np.array([label.decode() for label in tensors["labels"]], dtype=object),
        size=(width, height),
        masks=_masks(tensors),
        keypoints=_floats(tensors, "keypoints"),
        corners=_floats(tensors, "corners"),
    )


def _masks(tensors: Mapping[str, Array]) -> Array | None:
    """The masks as text. None if there are none, or if the request left them out."""
    masks = tensors.get("masks")
    if masks is None or not all(masks):
        return None
    return np.array([counts.decode() for counts in masks], dtype=object)


def _floats(tensors: Mapping[str, Array], name: str) -> Array | None:
    return np.array(tensors[name], np.float32) if name in tensors else None
