"""Evaluating one served detector on a dataset."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxcar.build.annotations.dataset import Dataset, Sample
from boxcar.build.annotations.files import read_annotations
from boxcar.build.annotations.scoring import Scores, annotated_for, score
from boxcar.client.served import ServedDetector
from boxcar.client.sync import Client
from boxcar.client.tiles import Tiler
from boxcar.core.detections import Detections
from boxcar.core.errors import FileError, ModelError, RequestError, ServerError, UsageError
from boxcar.core.futures import in_order
from boxcar.vision.images import as_rgb
from boxcar.vision.tasks.boxes import Boxes
from boxcar.vision.tasks.registry import TASKS

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# A detector's own defaults would cut off the low scores that AP is computed over.
_USUAL_OPTIONS: dict[str, Any] = {
    "confidence": 0.001,
    "iou": 0.7,
    "max_detections": 300,
    "classes": "",
    "class_confidence": "",
}


@dataclass(frozen=True)
class Evaluation:
    """One detector's AP, and the classes and objects that it leaves out."""

    model: str
    metric: str
    """What `scores` measure: "box", "mask", "keypoint" or "rotated"."""
    scores: Scores
    box_AP: float | None
    only_boxes: int
    """Objects that are annotated with a box, but not with the shape that `metric` names."""
    only_in_annotations: list[str]
    only_in_model: list[str]

    def to_dict(self) -> dict[str, Any]:
        rest = {key: value for key, value in vars(self).items() if key != "scores"}
        scored = {"max_scored": self.scores.max_scored, "by_class": self.scores.by_class}
        return rest | self.scores.overall | scored


def read_dataset(
    annotations: Path, images: Path, names: Path | None, model_labels: Sequence[str]
) -> Dataset:
    if not images.is_dir():
        raise UsageError(f"--images {images} is not a folder.")
    dataset = read_annotations(annotations, images, names, model_labels)
    if missing := [sample.path for sample in dataset.samples if not sample.path.is_file()]:
        raise FileError(
            f"{len(missing)} of {len(dataset.samples)} annotated images are missing, such as "
            f"{missing[0]}. Check --images."
        )
    return dataset


def options_for(dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    limit = dataset.max_detections(_USUAL_OPTIONS["max_detections"])
    return _USUAL_OPTIONS | {"max_detections": limit} | dict(given)


def evaluate(
    client: Client,
    model: str,
    dataset: Dataset,
    options: Mapping[str, Any],
    tile: int | None,
    concurrency: int,
    advance: Callable[[], None],
) -> Evaluation:
    annotated = {truth.name for truth in dataset.objects}
    requested, described = options_for(dataset, options), client._describe()
    described.require_objects("AP", "`boxcar detect --csv` lists its answers.")
    if described.has_prompts and not (requested["classes"] or described.labels):
        requested["classes"] = sorted(annotated)
    served = ServedDetector(client, requested)
    # A user's own model lists no classes.
    labels = list(dict.fromkeys(served.description.every_label or sorted(annotated)))
    class_of = dataset.classes_named(labels)
    if annotated.isdisjoint(class_of.values()):
        fix = "Pass --classes." if described.has_prompts else "Build it with --labels."
        raise ModelError(
            f"No class of {model} ({', '.join(labels[:3])}, ...) is named as an annotated one "
            f"({', '.join(sorted(annotated)[:3]) or 'there are none'}). {fix}"
        )
    task = TASKS[served.description.task]
    have_shapes = annotated_for(task, dataset, set(class_of.values()))
    if not any(have_shapes):
        log.warning("The annotations lack what %s AP needs, so %s gets box AP.", task.metric, model)
        task = Boxes()
    in_effect = served.description.options_for(requested)

    def detect(sample: Sample) -> Detections:
        try:
            if tile:
                return Tiler(client, tile, requested, in_effect).detect(
                    sample.path, as_rgb(sample.path)
                )
            return client.detect(sample.path, **requested)
        except RequestError as error:  # skipping an image would silently change the figures
            raise RequestError(f"{sample.path}: {error}") from error

    found = []
    workers = min(2, concurrency) if tile else concurrency
    with ThreadPoolExecutor(workers) as pool:
        attempts = (pool.submit(detect, sample) for sample in dataset.samples)
        with closing(in_order(attempts, lambda: 2 * workers)) as answers:
            for detections in answers:
                found.append(detections)
                advance()
    if served.was_replaced():
        raise ServerError(f"{model} was replaced during the run, so its AP is mixed. Run it again.")
    pairs = zip(dataset.samples, found, strict=True)
    if resized := [sample.path for sample, each in pairs if sample.size not in (None, each.size)]:
        log.warning(
            "%d images are not the size that the annotations say, such as %s. They were resized, "
            "or annotated without their EXIF rotation, so their boxes will not match.",
            len(resized),
            resized[0],
        )
    if not all(map(task.describes, found)):  # as with --no-masks
        task = Boxes()
    boxes = score(dataset, found, class_of, Boxes())
    return Evaluation(
        model,
        task.metric,
        boxes if task.metric == Boxes.metric else score(dataset, found, class_of, task),
        boxes.overall["AP"],
        0 if task.metric == Boxes.metric else have_shapes.count(False),
        sorted(annotated - set(class_of.values())),
        [label for label in labels if label not in class_of and label != "N/A"],
    )
