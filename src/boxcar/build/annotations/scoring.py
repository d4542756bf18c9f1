"""COCO's figures, from faster-coco-eval."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from faster_coco_eval import COCO, COCOeval_faster

from boxcar.build.annotations.dataset import Dataset
from boxcar.core.arrays import Array
from boxcar.core.detections import Detections
from boxcar.vision.tasks.task import Task

FIGURES = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")


@dataclass(frozen=True)
class Scores:
    """COCO's figures, in points out of 100. One is None if there is no object to find."""

    overall: dict[str, float | None]
    by_class: dict[str, dict[str, float | None]]
    precision: Array
    """[IoU threshold, recall, class], in the order of `by_class`."""
    max_scored: int
    """How many detections of one class in one image were scored."""


def score(
    dataset: Dataset, found: Sequence[Detections], class_of: Mapping[str, str], task: Task
) -> Scores:
    """Computes COCO's AP. `class_of` maps the model's labels to the dataset's classes."""
    present = {truth.name for truth in dataset.objects}
    classes = [name for name in dict.fromkeys(class_of.values()) if name in present]
    ids = {name: number for number, name in enumerate(classes, 1)}
    stored = _as_coco(dataset, found, ids)
    label_ids = {label: ids[name] for label, name in class_of.items() if name in ids}
    rows = [row for number, each in enumerate(found, 1) for row in each.to_coco(number, label_ids)]
    stored["annotations"] = task.coco_truths(stored["annotations"], found[0])
    settings, iou_type = task.coco_settings(found[0]), task.coco_iou_type
    if not rows:  # the evaluator refuses an empty list, and a box of no size matches nothing
        rows, iou_type = [{"image_id": 1, "category_id": 1, "bbox": [0] * 4, "score": 0}], "bbox"
    # With a box beside it, the evaluator would size a result by that, and not by its own shape.
    rows = [{k: v for k, v in row.items() if k != "bbox" or iou_type == "bbox"} for row in rows]
    truth = COCO(stored)
    evaluation = COCOeval_faster(
        truth, truth.loadRes(rows), iou_type, print_function=_quiet, **settings
    )
    evaluation.params.maxDets = [dataset.max_scored(task.coco_max_detections)]
    if task.coco_overlaps([], []) is not None:
        evaluation.computeIoU = partial(_overlaps, evaluation, task)
    evaluation.evaluate()
    evaluation.accumulate()

    precision = evaluation.eval["precision"][..., -1]  # [IoU, recall, class, size]
    sizes = evaluation.params.areaRngLbl
    by_class = {name: _figures(precision[:, :, index], sizes) for index, name in enumerate(classes)}
    return Scores(
        _figures(precision, sizes), by_class, precision[..., 0], evaluation.params.maxDets[-1]
    )


def annotated_for(task: Task, dataset: Dataset, classes: Collection[str]) -> list[bool]:
    """For each object of these classes, whether it has the shape that the task's AP measures."""
    objects = (truth for truth in dataset.objects if truth.name in classes)
    return [task.is_annotated(dataset.as_coco(truth, (1, 1))) for truth in objects]


def _overlaps(evaluation: Any, task: Task, image_id: int, category_id: int) -> Any:
    found, truths = (
        [each for each in side.imgToAnns[image_id] if each["category_id"] == category_id]
        for side in (evaluation.cocoDt, evaluation.cocoGt)
    )
    best = sorted(found, key=lambda row: -row["score"])[: evaluation.params.maxDets[-1]]
    return task.coco_overlaps(best, truths) if best and truths else []


def _figures(precision: Array, sizes: Sequence[str]) -> dict[str, float | None]:
    every_size = precision[..., 0]
    parts = {"AP": every_size, "AP50": every_size[0], "AP75": every_size[5]}
    parts |= {f"AP_{size}": precision[..., index] for index, size in enumerate(sizes)}
    counted = {name: part[part >= 0] for name, part in parts.items()}
    means = {
        name: round(float(part.mean()) * 100, 2) for name, part in counted.items() if part.size
    }
    return {name: means.get(name) for name in FIGURES}


def _as_coco(
    dataset: Dataset, found: Sequence[Detections], ids: Mapping[str, int]
) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, (sample, detections) in enumerate(zip(dataset.samples, found, strict=True), 1):
        images.append({"id": number, "width": detections.size[0], "height": detections.size[1]})
        for truth in (truth for truth in sample.truths if truth.name in ids):
            own = {"id": len(annotations) + 1, "image_id": number, "category_id": ids[truth.name]}
            annotations.append(own | dataset.as_coco(truth, detections.size))
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def _quiet(*_: object) -> None:
    pass
