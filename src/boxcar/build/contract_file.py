"""Contract files: reading one, and writing a layout as one."""

from __future__ import annotations

import json
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

from boxcar.build.label_file import read_structured
from boxcar.build.settings import ReadingSettings
from boxcar.core.errors import FileError, SettingError, about_setting
from boxcar.core.yaml_file import Place
from boxcar.families.layouts.contract import FORMAT_VERSION, Contract
from boxcar.families.layouts.contract_keys import keys_of
from boxcar.families.layouts.layout import Layout
from boxcar.families.reading import Reading


@about_setting("contract")
def read_contract(path: Path, replaced: Container[str] = ()) -> Contract:
    """The keys of its `input` that flags have `replaced` are not checked."""
    stored = read_structured(path)
    version = stored.get("format_version", FORMAT_VERSION) if isinstance(stored, dict) else None
    if version is not None and str(version).strip() != str(FORMAT_VERSION):
        raise FileError(f"{path} has format_version {version}. This boxcar reads 1; upgrade it.")
    try:
        contract = Contract.of(stored)
        _check_input({k: v for k, v in contract.input.as_settings().items() if k not in replaced})
    except SettingError as error:
        place = Place(path, stored, error.keys)
        raise FileError(f"{place}: {error} See docs/contracts.md.") from None
    return contract


def _check_input(given: dict[str, Any]) -> None:
    try:
        ReadingSettings.of(given)
    except SettingError as error:
        raise SettingError(f"input.{str(error).removeprefix('--')}", "input", *error.keys) from None


def contract_text(layout: Layout, reading: Reading, remarks: list[str], guessed: set[str]) -> str:
    """Writes a layout as a contract. The input's `guessed` keys become comments."""
    recipe, resize = reading.recipe, reading.resize
    sections: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "input": {
            "size": f"{resize.width}x{resize.height}",
            "resize": recipe.resize,
            "padding": recipe.padding,
            "channel_order": recipe.channel_order,
            "mean": ", ".join(f"{level:g}/255" for level in _distinct(recipe.mean)),
            "std": ", ".join(f"{level:g}/255" for level in _distinct(recipe.std)),
        },
        **keys_of(layout),
    }
    lines = [f"# {' '.join(remark.split())}" for remark in remarks]
    for key, value in sections.items():
        if isinstance(value, dict):
            lines.append(f"{key}:")
            for name, each in value.items():
                comment = "# " if name in guessed else ""
                lines.append(f"  {comment}{name}: {_text(each)}")
        elif value is not None:
            lines.append(f"{key}: {_text(value)}")
    return "\n".join(lines) + "\n"


def _distinct(levels: tuple[float, ...]) -> tuple[float, ...]:
    return levels if len(set(levels)) > 1 else levels[:1]


def _text(value: object) -> str:
    """A value as YAML. All but plain words are quoted, as outputs may have any name."""
    is_plain = isinstance(value, str) and re.fullmatch(r"\w[\w./-]*(, [\w./]+)*", value)
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)
