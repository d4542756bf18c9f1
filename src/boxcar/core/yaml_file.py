"""YAML whose values all stay text, so that `no`, `010` and `12:30` are read as written."""

from __future__ import annotations

import re
from typing import Any

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import DuplicateKeyError, RoundTripConstructor
from ruamel.yaml.error import YAMLError

# Word processors and web pages put these in place of quotes and spaces. YAML takes them for text.
_CURLY_QUOTES = ("\u2018", "\u201c", "\u201e")
_ODD_SPACES = "\xa0\u200b\u202f"


class Unquoted(str):
    """A value that had no quotes, and so may stand for a number, a truth or null."""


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
    """Parses the text's documents, except empty ones.

    Mappings and lists have their lines in `lc`.
    """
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


def line_of(mapping: Any, key: object) -> int:
    """A key's line, from 0. One that `<<` merged in has none of its own, and gets the mapping's."""
    return int((mapping.lc.data or {}).get(key, [mapping.lc.line])[0])


def _advice_for(error: YAMLError) -> str:
    if r"'\t'" in (getattr(error, "problem", None) or ""):
        return "It has a tab. Indent with spaces."
    return "Check its indentation and brackets, and quote any value with ': ', '{' or '#' in it."
