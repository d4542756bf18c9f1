"""Reading streams.yaml."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from boxcar.core.errors import FileError
from boxcar.core.passwords import shown
from boxcar.core.text_file import read_text
from boxcar.core.yaml_file import Place, Unquoted, read_yaml
from boxcar.streams.model_choice import ModelChoice
from boxcar.streams.sources.source import Source, expanded
from boxcar.streams.stream import MAX_STREAMS, Stream

FORMAT_VERSION = 1
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MAX_VALUES = 200_000  # aliases can multiply a small file without end
_SHAPE = "write `streams:`, and under it a list with an id and a source for each stream."


@dataclass
class StreamsFile:
    """The streams that a streams file lists. Each error in it names its line."""

    path: Path
    streams: dict[str, Stream] = field(default_factory=dict)
    _places: dict[str, Place] = field(default_factory=dict)
    _value_count: int = 0

    @classmethod
    def read(cls, path: Path) -> StreamsFile:
        tops = read_yaml(path)
        if not tops:  # more likely a failed copy than a wish to watch nothing
            raise FileError(f"{path} is empty. For no streams, write `streams: []`.")
        if len(tops) > 1:
            raise FileError(f"{tops[1]}: a second document starts. Keep to one list.")
        file = cls(path)
        try:
            entries, place = file._entries(tops[0])
            for index, entry in enumerate(entries):
                file._add(entry, place.at(index))
        except RecursionError:
            raise FileError(f"{path} is nested too deeply, or an alias holds itself.") from None
        return file

    def check(
        self, labels: Mapping[str, Sequence[str]], skipped: Container[str], used: Mapping[str, str]
    ) -> None:
        """Checks each stream against its detector. `used` has the one that each used last."""
        for stream in self.streams.values():
            if stream.id not in skipped:
                with self._places[stream.id].locating_errors():
                    ModelChoice(used.get(stream.id)).checked(stream, labels)

    def _entries(self, top: Place) -> tuple[list[Any], Place]:
        """Returns the list of streams, which may be the whole file, and its place."""
        entries, place = top.document, top
        for name, value in entries.items() if isinstance(entries, dict) else ():
            key = str(name).strip().lower()
            if key == "format_version" and value != str(FORMAT_VERSION):
                raise FileError(f"{top.at(name)}: this boxcar reads format_version 1. Upgrade it.")
            if key not in ("format_version", "streams") and not key.startswith("x-"):
                raise FileError(f"{top.at(name)}: {shown(key)} is not known here; {_SHAPE}")
            if key == "streams":
                entries, place = value, top.at(name)
        if isinstance(entries, str) and self._typed(entries, place) is None:
            return [], place
        if not isinstance(entries, list):
            raise FileError(f"{place}: {_SHAPE}")
        if len(entries) > MAX_STREAMS:
            raise FileError(f"{place}: one server takes at most {MAX_STREAMS} streams.")
        return entries, place

    def _add(self, entry: Any, place: Place) -> None:
        if not isinstance(entry, dict):
            raise FileError(f"{place}: {_SHAPE}")
        given = {str(key): self._setting(key, each, place.at(key)) for key, each in entry.items()}
        with place.locating_errors():
            stream = Stream.of(given, partial(Source.of_file_entry, folder=self.path.parent))
        if stream.id in self.streams:
            first = self._places[stream.id].at("id").line
            raise FileError(f"{place.at('id')}: the id {stream.id} is taken on line {first}.")
        self.streams[stream.id], self._places[stream.id] = stream, place

    def _setting(self, key: object, value: Any, place: Place) -> Any:
        if not isinstance(value, str):
            return self._typed(value, place)
        if key == "source":  # it expands its own variables, as it escapes a password
            return str(value) or None
        if key in ("id", "model"):
            return _expanded(value, place) or None
        typed = self._typed(value, place)
        if key == "certificate" and typed is not None and "-----BEGIN" not in str(typed):
            try:
                return read_text(self.path.parent / Path(str(typed)).expanduser())
            except FileError as error:
                raise FileError(f"{place}: certificate takes a PEM file. {error}") from None
        return typed

    def _typed(self, value: Any, place: Place) -> Any:
        """Expands variables, and then reads numbers, booleans and null as JSON writes them."""
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise FileError(f"{place}: its aliases expand to too much.")
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise FileError(f"{place}: a name must be plain text. Put it in quotes.")
            return {str(key): self._typed(each, place.at(key)) for key, each in value.items()}
        if isinstance(value, list):
            return [self._typed(each, place.at(index)) for index, each in enumerate(value)]
        if not isinstance(value, str):
            raise FileError(f"{place}: it has an alias that holds itself, or a tag. Write it out.")
        text = _expanded(value, place)
        if not isinstance(value, Unquoted):
            return text
        if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            return json.loads(text)
        return _WORDS.get(text.lower(), text)


def _expanded(text: str, place: Place) -> str:
    with place.locating_errors():
        return str(unicodedata.normalize("NFC", expanded(text)))
