"""What boxcar takes each model of a pipeline to be."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from boxcar.build.inspection import Inspection, inspect_model
from boxcar.build.labels import ids_as_names
from boxcar.build.pipelines.file import PipelineFile
from boxcar.build.pipelines.links import Finder, Finders, stage_of, with_objects
from boxcar.build.settings import BuildSettings
from boxcar.core.second_stage import SecondStage


@dataclass(frozen=True)
class StageInspection:
    stage: SecondStage
    looks_at: list[str]
    """The names of the classes that it looks at. It is empty for all."""
    model: Inspection


def inspect_pipeline(
    path: Path, flags: BuildSettings, drawing: Path | None
) -> tuple[Inspection, list[StageInspection]]:
    """Examines the first detector, whose boxes `drawing` shows, and each second stage."""
    file = PipelineFile.read(path)
    with file.place.naming():
        first = inspect_model(file.model, file.settings.updated(**flags.given()), drawing)
    finders: Finders = {None: _finder(first)}
    stages = []
    for entry in file.entries:
        with entry.place.naming():
            settings = entry.settings.updated(
                exporter_python=entry.settings.exporter_python
                or flags.exporter_python
                or file.settings.exporter_python
            )
            model = inspect_model(entry.model, settings, None, entry.task, entry.keys.output)
        stage = with_objects(stage_of(entry, finders), entry, _finder(model), finders)
        parent = finders[entry.parent]
        names = dict.fromkeys(parent.labels[each - parent.first_class] for each in stage.classes)
        stages.append(StageInspection(stage, list(names), model))
    return first, stages


def _finder(model: Inspection) -> Finder:
    return Finder(model.labels or ids_as_names(model.classes), model.task, model.columns)
