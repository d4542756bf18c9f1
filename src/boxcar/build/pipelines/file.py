"""Reading a pipeline's YAML file."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boxcar.build.label_file import names_from
from boxcar.build.pipelines.keys import (
    ONLY_AT_THE_TOP,
    ONLY_FOR_DETECTORS,
    ONLY_FOR_TASK,
    CropSettings,
    StageKeys,
)
from boxcar.build.settings import BuildSettings
from boxcar.core.contract import BOXES_TASK, OWN_TENSORS, SCORES_SUFFIX
from boxcar.core.errors import BoxcarError, FileError, ModelError, flag, nearest, quoted
from boxcar.core.text_file import read_text
from boxcar.core.yaml_file import Unquoted, YamlError, line_of, yaml_documents
from boxcar.families.second_stages.read import Reader
from boxcar.families.second_stages.registry import KINDS

FORMAT_VERSION = 1
MAX_STAGES = 16
_TASKS = (*KINDS, BOXES_TASK)
_STAGE_KEYS = tuple(each.alias or key for key, each in StageKeys.model_fields.items())
_PATHS = ("calibration", "contract", "sample", "annotations")
_PATHS_OR_WORDS = ("labels", "anchors", "exporter_python")
_DICTIONARIES = (".txt", ".json", ".yaml", ".yml")
_INSTEAD = {
    "classes": "To choose its objects, write `for`.",
    "confidence": "For classes that can hold together, write `threshold`.",
}
_KEY_OF_FLAG = {flag(key): key for key in (*BuildSettings.model_fields, *_STAGE_KEYS)}


@dataclass(frozen=True)
class Place:
    """Where one model's keys stand in the file."""

    path: Path
    line: int
    """Counted from 0."""
    lines: Mapping[str, int]

    def error(self, key: str, message: str) -> ModelError:
        return ModelError(f"{self.path}, line {self.lines.get(key, self.line) + 1}: {message}")

    @contextmanager
    def naming(self, usual_key: str = "model") -> Iterator[None]:
        """Gives an error the line of the key that it is about, and spells its flags as keys."""
        try:
            yield
        except BoxcarError as error:
            text = re.sub(r"(?m)^  --.*", lambda it: _as_lines(it[0]), str(error))
            text = re.sub(r"--[a-z-]+", lambda it: _as_key(it[0]), text)
            named = (key for key in re.findall(r"^\w+|(?<=`)\w+", text) if key in self.lines)
            raise self.error(next(named, usual_key), text) from error


@dataclass(frozen=True)
class Entry:
    key: str
    parent: str | None
    task: str
    model: str
    keys: StageKeys
    settings: BuildSettings
    place: Place


@dataclass
class PipelineFile:
    path: Path
    model: str = ""
    settings: BuildSettings = field(default_factory=BuildSettings)
    entries: list[Entry] = field(default_factory=list)
    """Each comes after its parent."""
    place: Place = field(init=False)

    @classmethod
    def read(cls, typed: str | os.PathLike[str]) -> PipelineFile:
        path = Path(typed).expanduser()
        try:
            documents = yaml_documents(read_text(path))
        except YamlError as error:
            raise FileError(f"{path}, {error}") from None
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise FileError(f"{path} is not one pipeline. Write `model:`, and under it `then:`.")
        read = cls(path)
        read._read_top(documents[0])
        return read

    def _read_top(self, top: Any) -> None:
        known = ("format_version", "model", "then", *BuildSettings.model_fields)
        given, self.place = self._keys_in(top, top.lc.line, known)
        if given.pop("format_version", "1") not in ("1", "1.0"):
            message = f"this boxcar reads format_version {FORMAT_VERSION}. Upgrade it."
            raise self.place.error("format_version", message)
        self.model, then = self._model_in(given, self.place), given.pop("then", None)
        with self.place.naming():
            self.settings = BuildSettings.of(self._with_paths(given))
        self._read_then(then, None, self.place)

    def _read_then(self, then: Any, parent: str | None, above: Place) -> None:
        if then is not None and not isinstance(then, dict):
            example = "text: {model: reader.onnx, task: read}"
            raise above.error("then", f"`then` takes a name for each model, like {example}")
        for key, entry in (then or {}).items():
            place = Place(self.path, line_of(then, key), {})
            if problem := self._problem_with(str(key)):
                raise place.error("", problem)
            if not isinstance(entry, dict):
                raise place.error("", f"{key} needs `model` and `task` under it, indented further.")
            self._read_entry(str(key), entry, parent, place.line)

    def _read_entry(self, key: str, entry: Any, parent: str | None, line: int) -> None:
        known = ("model", "task", "then", *_STAGE_KEYS, *BuildSettings.model_fields)
        given, place = self._keys_in(entry, line, known)
        model, then = self._model_in(given, place), given.pop("then", None)
        if (task := str(given.pop("task", "")).lower()) not in _TASKS:
            raise place.error("task", f"{key} needs a `task`, which is one of {', '.join(_TASKS)}.")
        for name in given.keys() & ONLY_AT_THE_TOP:
            raise place.error(name, f"`{name}` is for the whole pipeline. Move it to the top.")
        for name in given.keys() & ONLY_FOR_DETECTORS if task != BOXES_TASK else ():
            fix = _INSTEAD.get(name, "Leave it out.")
            raise place.error(name, f"`{name}` is for a detector, and {key} is none. {fix}")
        for name in (name for name in given if ONLY_FOR_TASK.get(name, task) != task):
            raise place.error(
                name, f"`{name}` is for the task {ONLY_FOR_TASK[name]}. Leave it out."
            )
        if parent and "every" in given:
            raise place.error("every", f"{key} runs whenever {parent} does. Move `every` up there.")
        if then and task != BOXES_TASK:
            raise place.error("then", f"{key} finds no objects to look at. Move these beside it.")
        if task == Reader.name and isinstance(labels := given.get("labels"), str):
            is_file = labels.lower().endswith(_DICTIONARIES) or self._is_file(labels)
            given["labels"] = self._beside(labels) if is_file else list(labels)
        with place.naming():
            keys = StageKeys.of({name: given.pop(name) for name in _STAGE_KEYS if name in given})
            group = BuildSettings if task == BOXES_TASK else CropSettings
            settings = group.of(self._with_paths(given))
        self.entries.append(Entry(key, parent, task, model, keys, settings, place))
        self._read_then(then, key, place)

    def _problem_with(self, key: str) -> str | None:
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
                return f"the name {key} is taken on line {other.place.line + 1}. Pick another."
        return None

    def _keys_in(
        self, mapping: Any, line: int, known: Collection[str]
    ) -> tuple[dict[str, Any], Place]:
        """The keys that have a value, spelt as the settings are."""
        given, lines = {}, dict[str, int]()
        place = Place(self.path, line, lines)
        for typed, value in mapping.items():
            key = str(typed).strip().lower().removeprefix("--").replace("-", "_")
            if key.startswith("x_"):  # a place for YAML's anchors
                continue
            is_repeat, lines[key] = key in lines, line_of(mapping, typed)
            if is_repeat:
                raise place.error(key, f"`{key}` is given twice. Leave one out.")
            if key not in known:
                fix = f"The nearest is `{nearest(key, known)}`."
                if key in ("task", *_STAGE_KEYS) or (isinstance(value, dict) and "model" in value):
                    fix = "Check its indentation: it belongs under `then`."
                raise place.error(key, f"{quoted(str(typed))} is not a key here. {fix}")
            if key != "then":
                value = _plain(value, key, place)
            if not (value is None or _is_null(value)):
                given[key] = value
        return given, place

    def _model_in(self, given: dict[str, Any], place: Place) -> str:
        model = given.pop("model", None)
        if not isinstance(model, str):
            raise place.error("model", "it needs a `model`, which is the path of one file.")
        return model if model.startswith("hf:") else self._beside(model)

    def _with_paths(self, given: dict[str, Any]) -> dict[str, Any]:
        """Takes paths from the file's own folder."""
        changed: dict[str, Any] = {}
        for key, value in given.items():
            if key == "sample" and isinstance(value, list):
                changed[key] = list(map(self._beside, value))
            elif key in _PATHS:
                changed[key] = self._beside(str(value))
            elif key == "labels" and isinstance(value, dict):
                names = names_from(value)
                changed[key] = [names.get(each, str(each)) for each in range(max(names) + 1)]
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


def _plain(value: Any, key: str, place: Place) -> Any:
    """A key's value as text, or as a list or mapping of text. Anchors may be lists of lists."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value)
        return None if _is_null(value) else text
    if isinstance(value, list) and key == "anchors":
        value = [part for each in value for part in (each if isinstance(each, list) else [each])]
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    if not (isinstance(parts, list) and all(isinstance(part, str) for part in parts)):
        raise place.error(key, f"`{key}` takes a value or a plain list. Check its brackets.")
    if isinstance(value, dict):
        return {str(name): str(each) for name, each in value.items()}
    return [unicodedata.normalize("NFC", each) for each in value]


def _is_null(value: Any) -> bool:
    return isinstance(value, Unquoted) and value.lower() in ("", "~", "null")


def _as_lines(flags: str) -> str:
    """A line of flags to paste, as a key on each line."""
    pairs = re.findall(r"(--\S+) (\S+)", flags)
    lists = ((name, f"[{v.replace(',', ', ')}]" if "," in v else v) for name, v in pairs)
    return "\n".join(f"  {_KEY_OF_FLAG[name]}: {value}" for name, value in lists)


def _as_key(flag: str) -> str:
    return f"`{_KEY_OF_FLAG[flag]}`" if flag in _KEY_OF_FLAG else flag
