"""A reader's characters, from a list, a dictionary, or its maker's config."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from boxcar.core.errors import FileError, ModelError, about_setting, one_line
from boxcar.core.text_file import read_text
from boxcar.families.family import RAW, Recipe
from boxcar.families.usual_recipes import PADDLE_OCR

_PADDLE_METADATA = "character"
_LISTS = (
    *("character_dict", "alphabet", "character", "characters", "character_list", "charset"),
    *("vocab", "id2label", "names", "labels"),
)
# A line with its class id before or after its character.
_NUMBERED = (r"(?P<id>\d+)(?:[:,]? |[\t:,])(?P<name>.+)", r"(?P<name>.+?)[ \t](?P<id>\d+)")
_PADDLE_STEPS = ("DecodeImage", "RecResizeImg", "KeepKeys")


@dataclass(frozen=True)
class Dictionary:
    """A reader's characters, and where they were found."""

    characters: tuple[str, ...]
    """As they are listed. An empty line is a class too, as it is for PaddleOCR."""
    source: str
    recipe: Recipe | None = None
    """How the maker's code feeds the reader, if the source says so."""


@about_setting("labels")
def dictionary_of(
    labels: tuple[str, ...] | str | None, model: Path, metadata: Mapping[str, str]
) -> Dictionary:
    """The characters that `labels` lists or names the file of, or else the model's own."""
    own = _with_model(model, metadata, labels is None)
    if labels is None:
        if own is None:
            raise ModelError(
                "it does not list its characters. Give them as --labels: all in one string, as a "
                "list, or as its dictionary's file."
            )
        return own
    given = (
        Dictionary(labels, "its labels") if isinstance(labels, tuple) else _in_file(Path(labels))
    )
    return replace(given, recipe=given.recipe or (own.recipe if own else None))


def _with_model(model: Path, metadata: Mapping[str, str], is_needed: bool) -> Dictionary | None:
    if listed := metadata.get(_PADDLE_METADATA):
        return Dictionary(_lines(listed), "the model's metadata", PADDLE_OCR)
    names = (f"{model.stem}_plate_config.yaml", f"{model.stem}_config.yaml", "plate_config.yaml")
    beside = (model.with_name(name) for name in (*names, "inference.yml"))
    # Where the user lists the characters, a file in the same folder may be another model's.
    file = next((each for each in beside if is_needed and each.is_file()), None)
    return _in_file(file) if file else None


def _in_file(path: Path) -> Dictionary:
    text, suffix = read_text(path), path.suffix.lower()
    if suffix not in (".json", ".yaml", ".yml"):
        lines = _lines(text)
        filled = [line for line in lines if line]
        if len(filled) == 1:  # all the characters in one line
            return Dictionary(tuple(filled[0]), path.name)
        return Dictionary(_by_ids(filled) or lines, path.name)
    try:
        # The base loader keeps every value as text, and so a digit or an ideographic space.
        content = json.loads(text) if suffix == ".json" else YAML(typ="base", pure=True).load(text)
        return Dictionary(_characters_in(content), path.name, _recipe_in(content))
    except (YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"Cannot read characters from {path}: {one_line(error)}") from error


def _lines(text: str) -> tuple[str, ...]:
    """The lines without their margins. A line of only blanks stands for its first one."""
    return tuple(line.strip(" \t") or line[:1] for line in text.removesuffix("\n").split("\n"))


def _by_ids(lines: Sequence[str]) -> tuple[str, ...] | None:
    for pattern in _NUMBERED:
        matches = [match for line in lines if (match := re.fullmatch(pattern, line))]
        if len(matches) == len(lines) and (
            names := _in_order({m["id"]: m["name"] for m in matches})
        ):
            return names
    return None


def _in_order(by_id: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The values, if the keys are ids with no gap."""
    ids = sorted((key for key in by_id if key.isdecimal()), key=int)
    has_all = ids and len(ids) == len(by_id) == int(ids[-1]) - int(ids[0]) + 1
    return tuple(str(by_id[each]) for each in ids) if has_all else None


def _characters_in(content: Any) -> tuple[str, ...]:
    if isinstance(content, str | list):
        if all(isinstance(each, str | int) for each in content):
            return tuple(map(str, content))
    elif isinstance(content, dict):
        for section in (content.get("PostProcess", content), content.get("Global", {})):
            for key in (key for key in _LISTS if key in section):
                return _characters_in(section[key])
        inverted = {str(class_id): key for key, class_id in content.items()}
        if names := _in_order(content) or (len(inverted) == len(content) and _in_order(inverted)):
            return names
    raise ValueError("it holds no list of them. Give a list, an inference.yml or a plate config.")


def _recipe_in(content: Any) -> Recipe | None:
    if isinstance(content, dict) and "PreProcess" in content:
        return _of_paddle(content)
    if isinstance(content, dict) and "img_width" in content:
        return _of_fast_plate_ocr(content)
    return None


def _of_paddle(config: Mapping[str, Any]) -> Recipe:
    steps = {
        name: each for step in config["PreProcess"]["transform_ops"] for name, each in step.items()
    }
    for name in steps:
        if not (name in _PADDLE_STEPS or name.endswith("LabelEncode")):
            raise ValueError(f"boxcar cannot follow its step {name}. List the characters instead.")
    resizing = steps["RecResizeImg"]
    _, height, width = map(int, resizing["image_shape"])
    is_padded = str(resizing.get("padding", True)).lower() == "true"
    recipe = replace(PADDLE_OCR, size=(width, height), resize="line" if is_padded else "stretch")
    return recipe.in_order(
        "rgb" if steps.get("DecodeImage", {}).get("img_mode") == "RGB" else "bgr"
    )


def _of_fast_plate_ocr(config: Mapping[str, Any]) -> Recipe:
    if config.get("interpolation", "linear") != "linear":
        raise ValueError("boxcar follows only a linear interpolation. List the characters instead.")
    colour = config.get("padding_color", Recipe.padding)
    red, green, blue = map(int, colour if isinstance(colour, list) else [colour] * 3)
    keeps_aspect = str(config.get("keep_aspect_ratio")).lower() == "true"
    return replace(
        RAW,
        resize="letterbox" if keeps_aspect else "stretch",
        size=(int(config["img_width"]), int(config["img_height"])),
        padding=(red, green, blue),
    )
