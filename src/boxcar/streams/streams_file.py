"""Reading streams.yaml."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from boxcar.core.errors import FileError, UsageError
from boxcar.core.text_file import read_text
from boxcar.core.yaml_file import Unquoted, YamlError, line_of, yaml_documents
from boxcar.streams.model_choice import ModelChoice
from boxcar.streams.passwords import shown
from boxcar.streams.sources.source import Source, expanded
from boxcar.streams.stream import MAX_STREAMS, SettingError, Stream

FORMAT_VERSION = 1
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MAX_VALUES = 200_000  # aliases can multiply a small file without end
_SHAPE = "write `streams:`, and under it a list with an id and a source for each stream."

Lines = dict[str, int]
"""The line of each of a stream's settings, counted from 0. The stream's own is under ""."""


@dataclass
class StreamsFile:
    path: Path
    streams: dict[str, Stream] = field(default_factory=dict)
    _lines: dict[str, Lines] = field(default_factory=dict)
    _values: int = 0

    @classmethod
    def read(cls, path: Path) -> StreamsFile:
        read = cls(path)
        try:
            documents = yaml_documents(read_text(path))
            if not documents:  # more likely a failed copy than a wish to watch nothing
                raise FileError(f"{path} is empty. For no streams, write `streams: []`.")
            if len(documents) > 1:
                line = _first_line(documents[1])
                raise read._error(line, "a second document starts. Keep to one list.")
            entries = read._entries(documents[0])
            for index, entry in enumerate(entries):
                read._add(entry, entries.lc.item(index)[0])
        except YamlError as error:
            raise FileError(f"{path}, {error}") from None
        except RecursionError:
            raise FileError(f"{path} is nested too deeply, or an alias holds itself.") from None
        return read

    def check(
        self, labels: Mapping[str, Sequence[str]], skipped: Container[str], used: Mapping[str, str]
    ) -> None:
        """`used` has the detector that each stream used last."""
        for stream in self.streams.values():
            if stream.id not in skipped:
                with self._naming_lines(self._lines[stream.id]):
                    ModelChoice(used.get(stream.id)).checked(stream, labels)

    def _entries(self, top: Any) -> Any:
        """Returns the list of streams, which may be the whole file."""
        entries, line = top, _first_line(top)
        for name, value in top.items() if isinstance(top, dict) else ():
            key, at = str(name).strip().lower(), line_of(top, name)
            if key == "format_version" and value != str(FORMAT_VERSION):
                raise self._error(at, "this boxcar reads format_version 1. Upgrade it.")
            if key not in ("format_version", "streams") and not key.startswith("x-"):
                raise self._error(at, f"{shown(key)} is not known here; {_SHAPE}")
            if key == "streams":
                entries, line = value, at
        if isinstance(entries, str) and self._typed(entries, line) is None:
            return []
        if not isinstance(entries, list):
            raise self._error(line, _SHAPE)
        if len(entries) > MAX_STREAMS:
            raise self._error(line, f"one server takes at most {MAX_STREAMS} streams.")
        return entries

    def _add(self, entry: Any, line: int) -> None:
        if not isinstance(entry, dict):
            raise self._error(line, _SHAPE)
        lines = {"": line} | {str(key): line_of(entry, key) for key in entry}
        for key in ("zones", "lines"):
            if isinstance(shapes := entry.get(key), dict):
                lines |= {f"{key}/{name}": line_of(shapes, name) for name in shapes}
        given = {str(k): self._setting(k, value, lines[str(k)]) for k, value in entry.items()}
        with self._naming_lines(lines):
            stream = Stream.of(given, partial(Source.of_file_entry, folder=self.path.parent))
        if stream.id in self.streams:
            first = self._lines[stream.id]["id"] + 1
            raise self._error(lines["id"], f"the id {stream.id} is taken on line {first}.")
        self.streams[stream.id], self._lines[stream.id] = stream, lines

    def _setting(self, key: object, value: Any, line: int) -> Any:
        if not isinstance(value, str):
            return self._typed(value, line)
        if key == "source":  # it expands its own variables, as it escapes a password
            return str(value) or None
        if key in ("id", "model"):
            return self._expanded(value, line) or None
        typed = self._typed(value, line)
        if key == "certificate" and typed is not None and "-----BEGIN" not in str(typed):
            try:
                return read_text(self.path.parent / Path(str(typed)).expanduser())
            except FileError as error:
                raise self._error(line, f"certificate takes a PEM file. {error}") from None
        return typed

    def _typed(self, value: Any, line: int) -> Any:
        """Expands variables, and then reads numbers, truths and null as JSON writes them."""
        self._values += 1
        if self._values > _MAX_VALUES:
            raise self._error(line, "its aliases expand to too much.")
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise self._error(line, "a name must be plain text. Put it in quotes.")
            return {str(k): self._typed(each, line_of(value, k)) for k, each in value.items()}
        if isinstance(value, list):
            return [self._typed(each, line) for each in value]
        if not isinstance(value, str):
            raise self._error(line, "it has an alias that holds itself, or a tag. Write it out.")
        text = self._expanded(value, line)
        if not isinstance(value, Unquoted):
            return text
        if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            return json.loads(text)
        return _WORDS.get(text.lower(), text)

    def _expanded(self, text: str, line: int) -> str:
        try:
            return str(unicodedata.normalize("NFC", expanded(text)))
        except UsageError as error:
            raise self._error(line, str(error)) from None

    @contextmanager
    def _naming_lines(self, lines: Lines) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            raise self._error(lines.get(error.key, lines[""]), str(error)) from None

    def _error(self, line: int, message: str) -> FileError:
        return FileError(f"{self.path}, line {line + 1}: {message}")


def _first_line(value: Any) -> int:
    return int(value.lc.line) if hasattr(value, "lc") else 0
