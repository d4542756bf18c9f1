"""Class names from a text, JSON or YAML file."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from boxcar.core.errors import FileError, quoted
from boxcar.core.text_file import clean_name, read_text
from boxcar.core.yaml_file import YamlError, yaml_documents

Names = dict[int, str]

_KEYS = (
    "names",
    "id2label",
    "categories",
    "labels",
    "classes",
    "class_names",
    "label2id",
    "plate_regions",
)
_NUMBERED = re.compile(r"([0-9]+)(?:\s*[:,;=\t]\s*|[.)]?\s+)(\S.*)")
_MAX_ID = 100_000


def read_label_file(path: Path) -> Names:
    text = read_text(path)
    try:
        if re.search(r"^\s*item\s*:?\s*\{", text, re.MULTILINE):
            return _from_label_map(text)
        if _is_structured(path, text):
            return names_from(_parsed(path, text))
        return _from_lines(text)
    except FileError as error:
        raise FileError(f"Cannot read class names from {path}: {error}") from error


def read_structured(path: Path) -> Any:
    """A JSON or YAML file's content."""
    text = read_text(path)
    try:
        return _parsed(path, text)
    except FileError as error:
        raise FileError(f"Cannot read {path}: {error}") from error


def names_from(value: Any) -> Names:
    """Reads a list, a mapping either way round, COCO categories, or a config that holds one."""
    if isinstance(value, Mapping):
        by_key = {str(key).strip().lower(): inner for key, inner in value.items()}
        for key in _KEYS:
            if isinstance(by_key.get(key), Mapping | list):
                return names_from(by_key[key])
        if sum(map(_is_id, value)) > len(value) / 2:  # most keys are ids
            return _checked(value.items())
        if "nc" not in by_key and all(_is_id(class_id) for class_id in value.values()):
            return _checked((class_id, name) for name, class_id in value.items())
    elif isinstance(value, list):
        if value and all(isinstance(row, Mapping) and "name" in row for row in value):
            return _checked((row.get("id", index), row["name"]) for index, row in enumerate(value))
        return _checked(enumerate(value))
    raise FileError(
        "it holds no list of names. Give one name a line, a JSON list, or a file with a "
        "`names`, `id2label` or `categories` entry."
    )


def _is_structured(path: Path, text: str) -> bool:
    return (
        path.suffix.lower() in (".json", ".yaml", ".yml")
        or re.search(r"^names\s*:", text, re.MULTILINE) is not None
        or (text.lstrip()[:1], text.rstrip()[-1:]) in (("[", "]"), ("{", "}"))
    )


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(str(key), value) != value:
            raise FileError(f"{quoted(key)} is given twice. Leave one out.")
    return mapping


def _parsed(path: Path, text: str) -> Any:
    """Parses a .json file as JSON, and any other as YAML, which also reads Python's lists."""
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, object_pairs_hook=_without_repeats)
        documents = yaml_documents(text)
    except json.JSONDecodeError as error:
        raise FileError(f"line {error.lineno}: not valid JSON ({error.msg}).") from error
    except YamlError as error:
        raise FileError(str(error)) from error
    if len(documents) > 1:
        raise FileError("it has a second document, after a line of ---. Keep to one.")
    return documents[0] if documents else None


def _from_label_map(text: str) -> Names:
    """Reads TensorFlow's `label_map.pbtxt`. `display_name` wins, as `name` may be a code."""
    pairs = []
    for item in re.split(r"\bitem\s*:?\s*\{", re.sub(r"^\s*#.*", "", text, flags=re.MULTILINE))[1:]:
        entries = re.findall(r"""(\w+)\s*:\s*("[^"\n]*"|'[^'\n]*'|\w+)""", item)
        first = {key: _unquoted(value) for key, value in reversed(entries)}
        pairs.append((first.get("id"), first.get("display_name") or first.get("name")))
    return _checked(pairs)


def _from_lines(text: str) -> Names:
    lines = [clean_name(line) for line in text.split("\n")]
    if fences := [number for number, line in enumerate(lines, 1) if line.startswith("```")]:
        raise FileError(f"line {fences[0]}: ``` is Markdown, not a class name. Remove it.")
    lines = [line for line in lines if line and not re.match(r"#(\s|$)", line)]
    if len(lines) == 1 and not _NUMBERED.fullmatch(lines[0]):
        lines = re.split("[,;]", lines[0].rstrip(",;"))
    elif all(line[-1] in ",;" for line in lines[:-1]):
        lines = [line.rstrip(",;") for line in lines]
    numbered = [match.groups() for line in lines if (match := _NUMBERED.fullmatch(line))]
    ids = [int(class_id) for class_id, _ in numbered]
    # Names may start with a number themselves ("30 km/h"), but those do not count up from 0 or 1.
    if ids and len(ids) == len(lines) and min(ids) <= 1 and len(set(ids)) == len(ids):
        return _checked((class_id, _unquoted(name)) for class_id, name in numbered)
    return _checked(enumerate(map(_unquoted, lines)))


def _checked(pairs: Iterable[tuple[Any, Any]]) -> Names:
    names: Names = {}
    for class_id, name in pairs:
        if not _is_id(class_id) or int(class_id) > _MAX_ID:
            raise FileError(f"{quoted(class_id)} is not a class id from 0 to {_MAX_ID}.")
        if isinstance(name, Mapping | list) or name is None or not clean_name(str(name)):
            raise FileError(f"class {class_id} has {quoted(name)} where its name should be.")
        if int(class_id) in names:
            raise FileError(f"class {class_id} is given twice. Leave one out.")
        names[int(class_id)] = clean_name(str(name))
    if not names:
        raise FileError("it holds no names.")
    return names


def _is_id(value: object) -> bool:
    return re.fullmatch(r"\s*[0-9]{1,9}\s*", str(value)) is not None


def _unquoted(name: str) -> str:
    name = name.strip()
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'" else name
