"""What boxcar takes each model of a pipeline to be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from boxcar.build.inspection import Inspection, inspect_job, inspect_model, job_to_inspect
from boxcar.build.labels import ids_as_names
from boxcar.build.pipelines.errors import errors_in
from boxcar.build.pipelines.file import PipelineFile
from boxcar.build.pipelines.links import Detector, Detectors, for_crops_of, stage_of, stages_of
from boxcar.build.pipelines.models import models_of
from boxcar.build.settings import BuildSettings
from boxcar.core.class_names import named_after
from boxcar.core.phrases import Phrases
from boxcar.core.second_stage import SecondStage


@dataclass(frozen=True)
class StageInspection:
    """One entry under `then`, and what its model is taken to be."""

    stage: SecondStage
    looks_at: list[str]
    """The names of the classes that it gets. It is empty for all."""
    model: Inspection


def inspect_pipeline(
    file: PipelineFile, top: BuildSettings, drawing: Path | None
) -> tuple[Inspection, list[StageInspection]]:
    """Examines the first detector, whose boxes `drawing` shows, and each second stage."""
    with errors_in(file.place):
        first = inspect_model(file.model, top, drawing)
    detectors: Detectors = {None: _detector(first)}
    stages = []
    for model in models_of(file):
        entry, settings = model.first, model.settings
        settings = settings.updated(exporter_python=settings.exporter_python or top.exporter_python)
        with errors_in(entry.place):
            job = job_to_inspect(entry.model, settings, model.heads)
        stage, parent = stage_of(model, job, detectors), detectors[entry.parent]
        with errors_in(entry.place):
            found = inspect_job(for_crops_of(stage, job))
        if stage.gives == "objects" and not found.labels:
            labels = named_after(stage.key, ids_as_names(found.classes))
            found = replace(found, labels=labels, labels_from="the entry's name")
        names = dict.fromkeys(parent.labels[each - parent.first_class] for each in stage.classes)
        for each in stages_of(stage, model, _detector(found), found.heads, detectors):
            stages.append(StageInspection(each, list(names), _of_head(found, each.key)))
    return first, stages


def _detector(model: Inspection) -> Detector:
    is_named = model.labels or isinstance(model.labels, Phrases)
    labels = model.labels if is_named else ids_as_names(model.classes)
    return Detector(labels, model.task, model.columns)


def _of_head(model: Inspection, key: str) -> Inspection:
    if (head := model.heads.get(key)) is None:
        return model
    return replace(model, classes=head.classes, labels=model.labels[head.span])
