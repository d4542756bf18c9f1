"""What boxcar takes each model of a pipeline to be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from boxcar.build.inspection import Inspection, inspect_job, inspect_model, job_to_inspect
from boxcar.build.labels import ids_as_names, named_after
from boxcar.build.pipelines.file import PipelineFile
from boxcar.build.pipelines.links import Finder, Finders, for_crops_of, stage_of, stages_of
from boxcar.build.pipelines.models import models_of
from boxcar.build.settings import BuildSettings
from boxcar.core.second_stage import SecondStage


@dataclass(frozen=True)
class StageInspection:
    stage: SecondStage
    looks_at: list[str]
    """The names of the classes that it gets. It is empty for all."""
    model: Inspection


def inspect_pipeline(
    path: Path, flags: BuildSettings, drawing: Path | None
) -> tuple[Inspection, list[StageInspection]]:
    """Examines the first detector, whose boxes `drawing` shows, and each second stage."""
    file = PipelineFile.read(path)
    top = file.settings.updated(**flags.given())
    with file.place.naming():
        first = inspect_model(file.model, top, drawing)
    finders: Finders = {None: _finder(first)}
    stages = []
    for model in models_of(file):
        entry, settings = model.first, model.settings
        settings = settings.updated(exporter_python=settings.exporter_python or top.exporter_python)
        with entry.place.naming():
            job = job_to_inspect(entry.model, settings, model.heads)
        stage, parent = stage_of(model, job, finders), finders[entry.parent]
        with entry.place.naming():
            found = inspect_job(for_crops_of(stage, job))
        if stage.gives == "objects" and not found.labels:
            labels = named_after(stage.key, ids_as_names(found.classes))
            found = replace(found, labels=labels, labels_from="the entry's name")
        names = dict.fromkeys(parent.labels[each - parent.first_class] for each in stage.classes)
        for each in stages_of(stage, model, _finder(found), found.heads, finders):
            stages.append(StageInspection(each, list(names), _of_head(found, each.key)))
    return first, stages


def _finder(model: Inspection) -> Finder:
    return Finder(model.labels or ids_as_names(model.classes), model.task, model.columns)


def _of_head(model: Inspection, key: str) -> Inspection:
    if (head := model.heads.get(key)) is None:
        return model
    return replace(model, classes=head.classes, labels=model.labels[head.span])
