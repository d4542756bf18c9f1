"""The one result type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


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
        rows = zip(self.labels, self.class_ids, self.scores, self.boxes, strict=True)
        return {
            "width": self.size[0],
            "height": self.size[1],
            "detections": [
                {
                    "label": label,
                    "class_id": int(class_id),
                    "score": round(float(score), 6),
                    "box": [round(float(side), 2) for side in box],
                }
                for label, class_id, score, box in rows
            ],
        }
