"""The one result type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxcar.core.arrays import ChannelOrder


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

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: ArrayLike | slice) -> Detections:
        """The detections picked by a mask, indices, a slice or one index."""
        index: Any = which
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(
            self.boxes[rows], self.scores[rows], self.class_ids[rows], self.labels[rows], self.size
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, without the digits that float32 does not hold."""
        columns = (self.labels, self.class_ids, self.scores, self.boxes)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {
            "width": self.size[0],
            "height": self.size[1],
            "detections": [
                {
                    "label": label,
                    "class_id": class_id,
                    "score": round(score, 6),
                    "box": [round(side, 2) for side in box],
                }
                for label, class_id, score, box in rows
            ],
        }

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
                rows.append(coco_row(found, image_id, category_ids))
        return rows

    def to_supervision(self) -> Any:
        """A `supervision.Detections`. Needs the supervision package."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.astype(int),
            data={"class_name": self.labels.astype(str)},
        )

    def draw(self, image: Any, channel_order: ChannelOrder = "rgb") -> NDArray[np.uint8]:
        """A copy of `image`, as an array, with boxes and labels. Takes what `detect` takes."""
        return _painter(self, image, channel_order)


Painter = Callable[[Detections, Any, ChannelOrder], NDArray[np.uint8]]
_painter: Painter


def set_painter(painter: Painter) -> None:
    """Drawing belongs to `vision`, which depends on this package. `import boxcar` joins the two."""
    global _painter
    _painter = painter


def coco_row(
    found: Mapping[str, Any], image_id: int | str, category_ids: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """One entry of `to_dict`'s detections in COCO's form."""
    x1, y1, x2, y2 = found["box"]
    return {
        "image_id": image_id,
        "category_id": found["class_id"] if category_ids is None else category_ids[found["label"]],
        "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
        "score": found["score"],
    }
