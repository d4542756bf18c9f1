"""streams.yaml."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from boxcar.core.errors import FileError, UsageError
from boxcar.core.text_file import read_text
from boxcar.streams.passwords import masked, shown
from boxcar.streams.sources.source import Source, expanded
from boxcar.streams.stream import MOST_STREAMS, SettingError, Stream

FORMAT_VERSION = 1
_TEXT_KEYS = ("id", "source", "model")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_CURLY_QUOTED = re.compile(r"[\u201c\u201e\u2018]([^\u201c\u201d]*)[\u201d\u201c\u2019]")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MOST_VALUES = 200_000  # aliases can multiply a small file without end
_SHAPE = "write `streams:`, and under it a list with an id and a source for each stream."


@dataclass
class StreamsFile:
    path: Path
    streams: dict[str, Stream] = field(default_factory=dict)
    _lines: dict[str, dict[str, yaml.Node]] = field(default_factory=dict)
    _values: int = 0

    @classmethod
    def read(cls, path: Path) -> StreamsFile:
        read = cls(path)
        try:
            documents = list(yaml.compose_all(_with_plain_spaces(read_text(path)), yaml.SafeLoader))
            filled = [document for document in documents if document.value != ""]
            if len(filled) > 1:
                raise read._error(filled[1], "a second document starts. Keep to one list.")
            if not filled:  # more likely a failed copy than a wish to watch nothing
                raise FileError(f"{path} is empty. For no streams, write `streams: []`.")
            for entry in read._entries(filled[0]):
                read._add(entry)
        except yaml.YAMLError as error:
            raise _syntax_error(path, error) from None
        except RecursionError:
            raise FileError(f"{path} is nested too deeply, or an alias holds itself.") from None
        return read

    def check(self, labels: Mapping[str, Sequence[str]], skipped: Mapping[str, object]) -> None:
        for stream in self.streams.values():
            if stream.id not in skipped:
                with self._naming_lines(self._lines[stream.id]):
                    stream.check(labels)

    def _entries(self, top: yaml.Node) -> list[yaml.Node]:
        if isinstance(top, yaml.MappingNode):
            parts = {key.strip().lower(): pair for key, pair in self._pairs(top).items()}
            for key, (name, value) in parts.items():
                if key == "format_version" and value.value != str(FORMAT_VERSION):
                    raise self._error(name, "this boxcar reads format_version 1. Upgrade it.")
                if key not in ("format_version", "streams") and not key.startswith("x-"):
                    raise self._error(name, f"{shown(key)} is not known here; {_SHAPE}")
            top = parts["streams"][1] if "streams" in parts else top
            if isinstance(top, yaml.ScalarNode) and self._plain(top) is None:
                return []
        if not isinstance(top, yaml.SequenceNode):
            raise self._error(top, _SHAPE)
        if len(top.value) > MOST_STREAMS:
            raise self._error(top, f"one server takes at most {MOST_STREAMS} streams.")
        return list(top.value)

    def _add(self, entry: yaml.Node) -> None:
        if not isinstance(entry, yaml.MappingNode):
            raise self._error(entry, _SHAPE)
        pairs = self._pairs(entry)
        lines = {"": entry} | {key: name for key, (name, _) in pairs.items()}
        for key, (_, value) in pairs.items():
            if key in ("zones", "lines") and isinstance(value, yaml.MappingNode):
                lines |= {f"{key}/{name}": at for name, (at, _) in self._pairs(value).items()}
        given = {key: self._setting(key, value) for key, (_, value) in pairs.items()}
        with self._naming_lines(lines):
            stream = Stream.of(given, partial(Source.of_file_entry, folder=self.path.parent))
        if stream.id in self.streams:
            first = self._lines[stream.id]["id"].start_mark.line + 1
            raise self._error(lines["id"], f"the id {stream.id} is taken on line {first}.")
        self.streams[stream.id], self._lines[stream.id] = stream, lines

    def _setting(self, key: str, node: yaml.Node) -> Any:
        if key in _TEXT_KEYS and isinstance(node, yaml.ScalarNode):
            return (_unquoted(node) if key == "source" else self._expanded(node)) or None
        if key == "certificate" and isinstance(node, yaml.ScalarNode):
            return self._certificate(node)
        return self._plain(node)

    def _certificate(self, node: yaml.Node) -> Any:
        """Its text, whether that is given here or in a file."""
        given = self._plain(node)
        if given is None or "-----BEGIN" in str(given):
            return given
        try:
            return read_text(self.path.parent / Path(str(given)).expanduser())
        except FileError as error:
            raise self._error(node, f"certificate takes a PEM file. {error}") from None

    def _plain(self, node: yaml.Node) -> Any:
        """Typed as JSON would type it, so that NO, 12:30 and 01234 stay as they were written."""
        self._values += 1
        if self._values > _MOST_VALUES:
            raise self._error(node, "its aliases expand to too much.")
        if isinstance(node, yaml.MappingNode):
            return {key: self._plain(value) for key, (_, value) in self._pairs(node).items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(each) for each in node.value]
        assert isinstance(node, yaml.ScalarNode)
        text = self._expanded(node)
        if node.style or _unquoted(node) != node.value:
            return text
        if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            return json.loads(text)
        return _WORDS.get(text.lower(), text)

    def _expanded(self, node: yaml.Node) -> str:
        try:
            return unicodedata.normalize("NFC", expanded(_unquoted(node)))
        except UsageError as error:
            raise self._error(node, str(error)) from None

    def _pairs(self, node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """With those that `<<` merges in."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "<< takes an alias of names with values.")
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self._error(name, "a name must be plain text. Put it in quotes.")
            if name.value in own:
                raise self._error(
                    name, f"{shown(name.value)} is given twice. A new stream starts with a dash."
                )
            if name.value == "<<":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._pairs(other) | merged
            else:
                own[name.value] = (name, value)
        return merged | own

    @contextmanager
    def _naming_lines(self, lines: Mapping[str, yaml.Node]) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            raise self._error(lines.get(error.key, lines[""]), str(error)) from None

    def _error(self, node: yaml.Node, message: str) -> FileError:
        return FileError(f"{self.path}, line {node.start_mark.line + 1}: {message}")


def _with_plain_spaces(text: str) -> str:
    """Web pages indent with no-break spaces, and editors with tabs, which YAML refuses."""
    text = re.sub(r"[\xa0\u2000-\u200a\u202f]", " ", text.replace("\u200b", ""))
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    if re.search(r"^\t* ", text, re.MULTILINE):  # beside spaces, a tab's width is anyone's guess
        return text
    return re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)


def _unquoted(node: yaml.Node) -> str:
    """Without the curly quotes that a word processor makes of straight ones."""
    curled = None if getattr(node, "style", None) else _CURLY_QUOTED.fullmatch(node.value)
    return str(curled[1] if curled else node.value)


def _syntax_error(path: Path, error: yaml.YAMLError) -> FileError:
    """PyYAML's own message would quote the line, with any password in it."""
    mark = getattr(error, "problem_mark", None)
    problem = masked(getattr(error, "problem", None) or "it holds a control character")
    advice = "Check the indentation, and quote any value with ': ', '{' or '#' in it."
    if r"'\t'" in problem:
        problem, advice = "it has a tab", "Indent with spaces."
    where = f", line {mark.line + 1}" if mark else ""
    return FileError(f"{path}{where}: not valid YAML, as {problem}. {advice}")
