"""Detections in the files of a YOLO dataset."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from boxcar.core.detections import Detections
from boxcar.core.skeletons import skeleton_of
from boxcar.vision.tasks.registry import task_of

FORMAT_VERSION = 1
DESCRIPTION_FILE, IMAGES, LABELS = "data.yaml", Path("images/train"), Path("labels/train")


def labels_of(found: Detections) -> str:
    """The text of one picture's label file."""
    task = task_of(found)
    rows = ((found.class_ids[row], task.yolo_numbers(found, row)) for row in range(len(found)))
    return "".join(
        f"{id} {' '.join(f'{n:.6g}' for n in numbers)}\n" for id, numbers in rows if numbers
    )


def description_of(labels: Sequence[str], found: Detections) -> str:
    """The text of data.yaml. Its paths start from its own folder, so that the dataset can move."""
    content: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "description": "Model-labelled by boxcar",
        "train": str(IMAGES),
        "val": str(IMAGES),
    }
    if found.keypoints is not None:
        content["kpt_shape"] = list(found.keypoints.shape[1:])
        # Without it, trainers do not mirror pictures. That is right where the points are unknown.
        if skeleton := skeleton_of(found.keypoints.shape[1], labels):
            content["flip_idx"] = skeleton.mirrored
    # Trainers read YAML 1.1, in which a bare `no` is false.
    content["names"] = dict(enumerate(map(DoubleQuotedScalarString, labels)))
    YAML().dump(content, text := io.StringIO())
    return text.getvalue()
