"""The two sets of keypoints whose meaning is a convention: COCO's body, and a face's landmarks."""

from collections.abc import Sequence
from typing import NamedTuple


class Skeleton(NamedTuple):
    """The names of one class's keypoints, and the lines that join them."""

    of_class: str
    names: tuple[str, ...]
    limbs: tuple[tuple[int, ...], ...] = ()
    """The lines to draw, each as the numbers of the points that it passes through."""

    @property
    def mirrored(self) -> list[int]:
        """For each point, the number of the point that it becomes when the picture is flipped."""
        other = {"left": "right", "right": "left"}
        parts = (name.partition("_") for name in self.names)
        return [self.names.index(other.get(side, side) + bar + rest) for side, bar, rest in parts]


_PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
BODY = Skeleton(
    "person",
    ("nose", *(f"{side}_{part}" for part in _PAIRS for side in ("left", "right"))),
    # The face, the trunk, the arms and the legs. The gateway's page has them too.
    ((3, 1, 0, 2, 4), (5, 6, 12, 11, 5), (9, 7, 5), (10, 8, 6), (15, 13, 11), (16, 14, 12)),
)
FACE = Skeleton("face", ("right_eye", "left_eye", "nose", "right_mouth", "left_mouth"))


def skeleton_of(points: int, labels: Sequence[str]) -> Skeleton | None:
    """The skeleton of a person or a face.

    None for other objects, whose points could be anything.
    """
    first = labels[0].strip().lower()
    for skeleton in (BODY, FACE):
        if points == len(skeleton.names) and (skeleton.of_class in first or first == "0"):
            return skeleton
    return None
