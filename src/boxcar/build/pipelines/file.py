"""Reading a pipeline's YAML file."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxcar.build.label_file import names_from
from boxcar.build.pipelines.errors import error_at, errors_in
from boxcar.build.pipelines.keys import (
    ONLY_AT_THE_TOP,
    ONLY_FOR_DETECTORS,
    StageKeys,
)
from boxcar.build.settings import BuildSettings
from boxcar.build.tasks import ONLY_FOR_TASK
from boxcar.core.contract import BOXES_TASK, OWN_TENSORS, SCORES_SUFFIX
from boxcar.core.errors import FileError, nearest, quoted
from boxcar.core.yaml_file import Place, Unquoted, plain_key, read_yaml
from boxcar.families.second_stages.read import Reader
from boxcar.families.second_stages.registry import KINDS

FORMAT_VERSION = 1
MAX_STAGES = 16
_TASKS = (*KINDS, BOXES_TASK)
_STAGE_KEYS = tuple(StageKeys.fields_by_key())
_PATHS = ("calibration", "contract", "sample", "annotations")
_PATHS_OR_WORDS = ("labels", "anchors", "exporter_python")
_DICTIONARIES = (".txt", ".json", ".yaml", ".yml")
_INSTEAD = {
    "classes": "To choose its objects, write `for`.",
    "confidence": "For classes that can hold together, write `threshold`.",
}


@dataclass(frozen=True)
class Entry:
    """One named model under `then`."""

    key: str
    parent: str | None
    """The key of the detector whose objects it gets, or None for the first."""
    task: str
    model: str
    keys: StageKeys
    settings: BuildSettings
    place: Place


class PipelineFile:
    """A pipeline's file, read and checked as far as that needs none of its models.

    `model` and `settings` are the first model's. `entries` has every model under a `then`,
    each after its parent. All paths have been resolved from the file's own folder.
    """

    def __init__(self, top: Place) -> None:
        self.path, self.place = top.path, top
        self.entries: list[Entry] = []
        known = ("format_version", "model", "then", *BuildSettings.model_fields)
        given = _given_in(top.document, top, known)
        if given.pop("format_version", "1") not in ("1", "1.0"):
            message = f"this boxcar reads format_version {FORMAT_VERSION}. Upgrade it."
            raise error_at(top.at("format_version"), message)
        self.model, then = self._pop_model(given, top), given.pop("then", None)
        with errors_in(top):
            task = str(given.get("task")).lower()
            self.settings = BuildSettings.of(self._with_paths(given, task))
        if then and self.settings.whole_image_task:
            raise error_at(
                top.at("task"),
                f"with `task: {task}` here, the model looks at the whole image and finds no "
                "objects for `then`. Leave one out, or check this line's indentation.",
            )
        self._read_then(then, None, top.at("then"))

    @classmethod
    def read(cls, typed: str | os.PathLike[str]) -> PipelineFile:
        path = Path(typed).expanduser()
        tops = read_yaml(path)
        if len(tops) != 1 or not isinstance(tops[0].document, dict):
            raise FileError(f"{path} is not one pipeline. Write `model:`, and under it `then:`.")
        return cls(tops[0])

    def _read_then(self, then: Any, parent: str | None, place: Place) -> None:
        if then is not None and not isinstance(then, dict):
            example = "text: {model: reader.onnx, task: read}"
            raise error_at(place, f"`then` takes a name for each model, like {example}")
        for key, entry in (then or {}).items():
            if problem := self._problem_with(str(key)):
                raise error_at(place.at(key), problem)
            if not isinstance(entry, dict):
                message = f"{key} needs `model` and `task` under it, indented further."
                raise error_at(place.at(key), message)
            self._read_entry(str(key), entry, parent, place.at(key))

    def _read_entry(self, key: str, entry: Any, parent: str | None, place: Place) -> None:
        known = ("model", "task", "then", *_STAGE_KEYS, *BuildSettings.model_fields)
        given = _given_in(entry, place, known)
        model, task = self._pop_model(given, place), str(given.pop("task", "")).lower()
        if task not in _TASKS:
            message = f"{key} needs a `task`, which is one of {', '.join(_TASKS)}."
            raise error_at(place.at("task"), message)
        for name in given:
            if problem := _misplaced(name, key, task, parent):
                raise error_at(place.at(name), problem)
        then = given.pop("then", None)
        if then and task != BOXES_TASK:
            message = f"{key} finds no objects for other models. Move these beside it."
            raise error_at(place.at("then"), message)
        with errors_in(place):
            keys = StageKeys.of({name: given.pop(name) for name in _STAGE_KEYS if name in given})
            settings = BuildSettings.of(self._with_paths(given, task))
        self.entries.append(Entry(key, parent, task, model, keys, settings, place))
        self._read_then(then, key, place.at("then"))

    def _problem_with(self, key: str) -> str | None:
        """Says why a model cannot have this name, if it cannot."""
        if len(self.entries) == MAX_STAGES:
            return f"a pipeline has at most {MAX_STAGES} models under `then`."
        if key in ("model", "task", "for", "then"):
            return f"give the model a name on the line above, and indent `{key}` under it."
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", key):
            return f"{quoted(key)} names a tensor, so use up to 40 ASCII letters, digits, _ and -."
        if key in OWN_TENSORS or key.endswith(SCORES_SUFFIX):
            return f"{key} is a name that boxcar gives a tensor of its own. Pick another."
        for other in self.entries:
            if other.key.lower() == key.lower():
                return f"the name {key} is taken on line {other.place.line}. Pick another."
        return None

    def _pop_model(self, given: dict[str, Any], place: Place) -> str:
        model = given.pop("model", None)
        if not isinstance(model, str):
            raise error_at(place.at("model"), "it needs a `model`, which is the path of one file.")
        return model if model.startswith("hf:") else self._beside(model)

    def _with_paths(self, given: dict[str, Any], task: str) -> dict[str, Any]:
        """Resolves the settings that are paths from the file's own folder."""
        changed: dict[str, Any] = {}
        for key, value in given.items():
            if key == "sample" and isinstance(value, list):
                changed[key] = list(map(self._beside, value))
            elif key in _PATHS:
                changed[key] = self._beside(str(value))
            elif key == "labels" and isinstance(value, dict):
                names = names_from(value)
                changed[key] = [names.get(each, str(each)) for each in range(max(names) + 1)]
            elif key == "labels" and task == Reader.name and isinstance(value, str):
                is_file = value.lower().endswith(_DICTIONARIES) or self._is_file(value)
                changed[key] = self._beside(value) if is_file else list(value)
            elif key in _PATHS_OR_WORDS and isinstance(value, str):
                is_path = re.search(r"/|\.[A-Za-z]+$", value) or self._is_file(value)
                changed[key] = self._beside(value) if is_path else value
        return given | changed

    def _is_file(self, typed: str) -> bool:
        with suppress(OSError, RuntimeError):  # it is too long for a path, or names no user's home
            return Path(self._beside(typed)).is_file()
        return False

    def _beside(self, typed: str) -> str:
        return os.fspath(self.path.parent / Path(typed.replace("\\", "/")).expanduser())


def _misplaced(name: str, key: str, task: str, parent: str | None) -> str | None:
    """Says why the entry `key` cannot have the setting `name`, if it cannot."""
    if name in ONLY_AT_THE_TOP:
        return f"`{name}` is for the whole pipeline. Move it to the top."
    if name in ONLY_FOR_DETECTORS and task != BOXES_TASK:
        fix = _INSTEAD.get(name, "Leave it out.")
        return f"`{name}` is for a detector, and {key} is none. {fix}"
    if ONLY_FOR_TASK.get(name, task) != task:
        return f"`{name}` is for the task {ONLY_FOR_TASK[name]}. Leave it out."
    if name == "every" and parent:
        return f"{key} runs whenever {parent} does. Move `every` up there."
    return None


def _given_in(mapping: Any, place: Place, known: Collection[str]) -> dict[str, Any]:
    """The keys that have a value, spelt as the settings are."""
    given: dict[str, Any] = {}
    for typed, value in mapping.items():
        key, at = plain_key(typed), place.at(typed)
        if key.startswith("x_"):  # such a key only holds YAML anchors
            continue
        if key in given:
            raise error_at(at, f"`{key}` is given twice. Leave one out.")
        if key not in known:
            fix = f"The nearest is `{nearest(key, known)}`."
            if key in _STAGE_KEYS or (isinstance(value, dict) and "model" in value):
                fix = "Check its indentation: it belongs under `then`."
            raise error_at(at, f"{quoted(str(typed))} is not a key here. {fix}")
        if isinstance(value, Unquoted) and value.lower() in ("", "~", "null"):
            given[key] = None
        else:
            given[key] = value if key == "then" else _plain(value, key, at)
    return {key: value for key, value in given.items() if value is not None}


def _plain(value: Any, key: str, place: Place) -> Any:
    """A key's value as text, or as a list or mapping of text. Anchors may be lists of lists."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, list) and key == "anchors":
        value = [part for each in value for part in (each if isinstance(each, list) else [each])]
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    if not (isinstance(parts, list) and all(isinstance(part, str) for part in parts)):
        raise error_at(place, f"`{key}` takes a value or a plain list. Check its brackets.")
    if isinstance(value, dict):
        return {str(name): str(each) for name, each in value.items()}
    return [unicodedata.normalize("NFC", each) for each in value]
