"""YAML whose values all stay text, so that `no`, `010` and `12:30` are read as written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import DuplicateKeyError, RoundTripConstructor
from ruamel.yaml.error import YAMLError

from boxcar.core.errors import FileError, UsageError
from boxcar.core.text_file import read_text

# Word processors and web pages put these in place of quotes and spaces. YAML takes them for text.
_CURLY_QUOTES = ("\u2018", "\u201c", "\u201e")
_ODD_SPACES = "\xa0\u200b\u202f"


class Unquoted(str):
    """A value that had no quotes, and so may stand for a number, a boolean or null."""


class YamlError(Exception):
    """Its message starts with the line. It never quotes that line, which may hold a password."""

    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(problem if line is None else f"line {line + 1}: {problem}")


class _TextConstructor(RoundTripConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if not isinstance(node, ScalarNode):
            return super().construct_object(node, deep)
        if node.style:
            return node.value
        if node.value.startswith(_CURLY_QUOTES):
            raise YamlError(node.start_mark.line, "it has a curly quote. Type a straight one.")
        return Unquoted(node.value)


def yaml_documents(text: str) -> list[Any]:
    """Parses the text's documents, except empty ones."""
    lines = [line.rstrip() for line in text.split("\n")]  # the parser refuses a tab at the end
    for number, text_line in enumerate(lines):
        if re.match(rf" *(- +)?(\w+:)?[{_ODD_SPACES}]", text_line):
            raise YamlError(number, "it has a no-break space. Use plain spaces.")
    yaml = YAML()
    yaml.Constructor = _TextConstructor
    try:
        return [
            document for document in yaml.load_all("\n".join(lines)) if document not in ("", None)
        ]
    except DuplicateKeyError as error:
        line = getattr(error.problem_mark, "line", None)
        raise YamlError(line, "its name is given twice. Leave one out.") from None
    except YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", None)
        raise YamlError(line, f"not valid YAML. {_advice_for(error)}") from None
    except RecursionError:
        raise YamlError(None, "it is nested too deeply.") from None


def read_yaml(path: Path) -> list[Place]:
    """Reads a file, and returns the top of each of its documents."""
    try:
        return [Place(path, document) for document in yaml_documents(read_text(path))]
    except YamlError as error:
        raise FileError(f"{path}, {error}") from None


def plain_key(typed: object) -> str:
    """A key as its setting spells it. People also type `Max-Batch` or `--max-batch`."""
    return re.sub(r"[\s-]", "_", str(typed).strip().lower().removeprefix("--"))


@dataclass(frozen=True)
class Place:
    """A place in a YAML document, given by the keys and indexes that lead to it.

    As text it is "streams.yaml, line 4", to start an error's message with.
    """

    path: Path
    document: Any = field(repr=False)
    keys: tuple[str | int, ...] = ()

    def at(self, *keys: str | int) -> Place:
        return Place(self.path, self.document, (*self.keys, *keys))

    @property
    def line(self) -> int | None:
        """The line, from 1, of the last of its keys that the document has.

        So a key that is missing, or that `<<` merged in, gets the line of what holds it.
        """
        if not hasattr(self.document, "lc"):  # it is a single value, or was read as JSON
            return None
        return 1 + int([self.document.lc.line, *self._lines()][-1])

    @property
    def exists(self) -> bool:
        return len(list(self._lines())) == len(self.keys)

    def _lines(self) -> Iterator[int]:
        """The line of each key in turn, as far as the document has them."""
        value = self.document
        for key in self.keys:
            positions = getattr(getattr(value, "lc", None), "data", None) or {}
            spellings = (typed for typed in positions if plain_key(typed) == key)
            typed = key if key in positions else next(spellings, None)
            if typed is None:
                return
            yield positions[typed][0]
            value = value[typed]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Turns a `UsageError` inside the block into a `FileError` with its setting's line."""
        try:
            yield
        except UsageError as error:
            raise FileError(f"{self.at(*error.keys)}: {error}") from None

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)


def _advice_for(error: YAMLError) -> str:
    if r"'\t'" in (getattr(error, "problem", None) or ""):
        return "It has a tab. Indent with spaces."
    return "Check its indentation and brackets, and quote any value with ': ', '{' or '#' in it."
