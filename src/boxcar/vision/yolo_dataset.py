"""Detections in the files of a YOLO dataset."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import yaml

from boxcar.core.detections import Detections
from boxcar.vision.tasks.registry import task_of

FORMAT_VERSION = 1
DESCRIPTION_FILE, IMAGES, LABELS = "data.yaml", Path("images/train"), Path("labels/train")


def labels_of(found: Detections) -> str:
    task = task_of(found)
    rows = ((found.class_ids[row], task.yolo_numbers(found, row)) for row in range(len(found)))
    return "".join(f"{id} {' '.join(f'{n:.6g}' for n in numbers)}\n" for id, numbers in rows)


def description_of(labels: Sequence[str], found: Detections) -> str:
    """Its paths start from its own folder, so that the dataset can move."""
    content = {
        "format_version": FORMAT_VERSION,
        "description": "Model-labelled by boxcar",
        "train": str(IMAGES),
        "val": str(IMAGES),
        **({} if found.keypoints is None else {"kpt_shape": list(found.keypoints.shape[1:])}),
        "names": dict(enumerate(labels)),
    }
    return yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
