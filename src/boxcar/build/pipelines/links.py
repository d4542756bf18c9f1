"""Checking each entry of a pipeline against the detector whose objects it gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from boxcar.build.compiling import Job
from boxcar.build.pipelines.errors import error_at, errors_in
from boxcar.build.pipelines.file import Entry
from boxcar.build.pipelines.models import StageModel
from boxcar.build.tasks import threshold_of
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.errors import RequestError
from boxcar.core.manifest import Manifest
from boxcar.core.options import class_ids_of, require_phrases
from boxcar.core.phrases import Phrases
from boxcar.core.second_stage import Crop, Head, SecondStage
from boxcar.families.inputs import Inputs
from boxcar.families.second_stages.registry import KINDS
from boxcar.vision.crops import FACE_SIZE


class Detector(NamedTuple):
    """What later stages need to know of one of a pipeline's detectors."""

    labels: tuple[str, ...]
    task: str
    columns: int
    first_class: int = 0

    @classmethod
    def of(cls, model: Manifest) -> Detector:
        return cls(model.labels, model.task, model.columns)

    @property
    def keypoints(self) -> int:
        return (self.columns - BOX_COLUMNS) // 3 if self.task == "pose" else 0


Detectors = dict[str | None, Detector]
"""The detectors so far, by the keys of their stages. The first one's key is None."""


def stage_of(model: StageModel, job: Job, detectors: Detectors) -> SecondStage:
    """The stage of a model's first entry, before the model is examined."""
    entry = model.first
    parent, keys = detectors[entry.parent], entry.keys
    try:
        own_ids = class_ids_of(keys.classes, require_phrases(parent.labels) if keys.classes else ())
    except RequestError as error:
        raise error_at(entry.place.at("for"), str(error).replace("classes", "`for`", 1)) from None
    named = [parent.labels[each] for each in own_ids] if isinstance(parent.labels, Phrases) else []
    return SecondStage(
        entry.key,
        entry.task,
        KINDS[entry.task].gives if entry.task in KINDS else "objects",
        entry.parent,
        tuple(parent.first_class + each for each in own_ids),
        _crop_of(entry, job, parent),
        phrases=tuple(named),
        **keys.model_dump(include={"margin", "min_size", "max_crops", "every"}),
    )


def for_crops_of(stage: SecondStage, job: Job) -> Job:
    """The job, with what follows from its stage: whether it gets aligned faces, and its name."""
    overrides = replace(job.overrides, aligned_faces=stage.crop == "face", fixed_phrases=True)
    return replace(job, overrides=overrides, entry=stage.key if stage.gives == "objects" else None)


def stages_of(
    first: SecondStage,
    model: StageModel,
    found: Detector,
    heads: Mapping[str, Head],
    detectors: Detectors,
) -> list[SecondStage]:
    """The stage of each of a model's entries. A detector is added to `detectors`."""
    if first.gives != "objects":
        return [_as_head(first, entry, heads[entry.key], found.labels) for entry in model.entries]
    if found.task == "segment" and first.crop != "box":
        raise error_at(model.first.place.at("crop"), "masks need upright crops. Leave out `crop`.")
    first_class = sum(len(each.labels) for each in detectors.values())
    detectors[first.key] = found._replace(first_class=first_class)
    return [replace(first, first_class=first_class, labels=found.labels)]


def _as_head(first: SecondStage, entry: Entry, head: Head, labels: tuple[str, ...]) -> SecondStage:
    with errors_in(entry.place):
        threshold = threshold_of(head, entry.keys.threshold, entry.key)
    return replace(
        first,
        key=entry.key,
        task=entry.task,
        gives=KINDS[entry.task].gives,
        threshold=threshold,
        shares=None if entry.key == first.key else first.key,
        values=tuple(labels[head.span]) if entry.task == "classify" else (),
    )


def _crop_of(entry: Entry, job: Job, parent: Detector) -> Crop:
    crop, whose = entry.keys.crop, entry.parent or "the first model"
    if crop == "corners" and not (parent.task == "oriented" or parent.keypoints == 4):
        lacks = "gives neither rotated boxes nor four keypoints"
        raise error_at(entry.place.at("crop"), f"{whose} {lacks}. Leave out `crop`.")
    if crop == "face" and parent.keypoints != 5:
        raise error_at(
            entry.place.at("crop"), f"{whose} gives no five landmarks. Leave out `crop`."
        )
    if crop is None and parent.keypoints == 5 and any(each.task == "embed" for each in job.heads):
        with errors_in(entry.place):
            size = job.overrides.size or Inputs.of(job.model).fixed_sides
        return "face" if size == FACE_SIZE else "box"
    return crop or "box"
