"""Which entries of a pipeline are heads of one model, which then runs once for them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from boxcar.build.pipelines.file import Entry, PipelineFile
from boxcar.build.settings import BuildSettings, HeadKeys
from boxcar.core.contract import BOXES_TASK
from boxcar.families.second_stages.kind import HeadSettings

_HEAD_KEYS = set(HeadKeys.model_fields)


@dataclass
class StageModel:
    """One model of a pipeline, with the entries that use it."""

    entries: list[Entry]

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def settings(self) -> BuildSettings:
        """A model has one input, so what any entry says of it holds for all."""
        if self.first.task == BOXES_TASK:
            return self.first.settings
        return self.first.settings.of({k: v for e in self.entries for k, v in _shared(e).items()})

    @property
    def heads(self) -> tuple[HeadSettings, ...]:
        return tuple(
            HeadSettings(
                e.key, e.task, e.keys.output, e.settings.labels, e.keys.multi_label, e.keys.decoding
            )
            for e in self.entries
            if e.task != BOXES_TASK
        )

    def can_serve(self, entry: Entry) -> bool:
        """Whether an entry gives the same file the same crops, with no setting that conflicts."""
        first, own = self.first, self.settings.given()
        crops = [each.keys.model_dump(exclude=_HEAD_KEYS) for each in (first, entry)]
        return (
            BOXES_TASK not in (first.task, entry.task)
            and (first.model, first.parent, crops[0]) == (entry.model, entry.parent, crops[1])
            and all(own.get(key, value) == value for key, value in _shared(entry).items())
        )


def models_of(file: PipelineFile) -> list[StageModel]:
    """The models under `then`, each after its parent's."""
    models: list[StageModel] = []
    for entry in file.entries:
        if same := next((each for each in models if each.can_serve(entry)), None):
            same.entries.append(entry)
        else:
            models.append(StageModel([entry]))
    return models


def _shared(entry: Entry) -> dict[str, Any]:
    return {key: value for key, value in entry.settings.given().items() if key != "labels"}
