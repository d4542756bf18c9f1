"""COCO's figures, from faster-coco-eval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from faster_coco_eval import COCO, COCOeval_faster

from boxcar.build.annotations.dataset import Dataset
from boxcar.core.arrays import Array
from boxcar.core.detections import Detections
from boxcar.vision.tasks.registry import task_of

FIGURES = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")


@dataclass(frozen=True)
class Scores:
    """In points out of 100. None where there is no object to find."""

    overall: dict[str, float | None]
    by_class: dict[str, dict[str, float | None]]
    precision: Array
    """[IoU threshold, recall, class], in the order of `by_class`."""


def score(dataset: Dataset, found: Sequence[Detections], class_of: Mapping[str, str]) -> Scores:
    """`class_of` gives the dataset's class for each label of the model that has one."""
    present = {
        truth.name for sample in dataset.samples for truth in sample.truths if not truth.crowd
    }
    classes = [name for name in dict.fromkeys(class_of.values()) if name in present]
    ids = {name: number for number, name in enumerate(classes, 1)}
    truth = COCO(_as_coco(dataset, found, ids))
    label_ids = {label: ids[name] for label, name in class_of.items() if name in ids}
    rows = [row for number, each in enumerate(found, 1) for row in each.to_coco(number, label_ids)]
    # The evaluator refuses an empty list, and a box of no size matches nothing.
    nothing = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 0, 0], "score": 0}
    iou_type = task_of(found[0]).coco_iou_type
    evaluation = COCOeval_faster(
        truth, truth.loadRes(rows or [nothing]), iou_type, print_function=_quiet
    )
    evaluation.evaluate()
    evaluation.accumulate()

    precision = evaluation.eval["precision"][..., -1]  # [IoU, recall, class, size], at 100 boxes
    by_class = {name: _figures(precision[:, :, index]) for index, name in enumerate(classes)}
    return Scores(_figures(precision), by_class, precision[..., 0])


def _figures(precision: Array) -> dict[str, float | None]:
    every_size = precision[..., 0]
    parts = (
        every_size,
        every_size[0],
        every_size[5],
        *(precision[..., size] for size in (1, 2, 3)),
    )
    return {
        name: round(float(part[part >= 0].mean()) * 100, 2) if (part >= 0).any() else None
        for name, part in zip(FIGURES, parts, strict=True)
    }


def _as_coco(
    dataset: Dataset, found: Sequence[Detections], ids: Mapping[str, int]
) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, (sample, detections) in enumerate(zip(dataset.samples, found, strict=True), 1):
        images.append({"id": number, "width": detections.size[0], "height": detections.size[1]})
        for truth in (truth for truth in sample.truths if truth.name in ids):
            box = dataset.in_pixels(truth, detections.size)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": ids[truth.name],
                    "bbox": box,
                    "area": truth.area or box[2] * box[3],
                    "iscrowd": int(truth.crowd),
                }
            )
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def _quiet(*_: object) -> None:
    pass
