"""Errors in a pipeline name a line of its file, and its keys in place of flags."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from boxcar.build.pipelines.keys import StageKeys
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import BoxcarError, ModelError, flag
from boxcar.core.yaml_file import Place

_KEY_OF_FLAG = {flag(key): key for key in (*BuildSettings.model_fields, *StageKeys.fields_by_key())}


def error_at(place: Place, message: str) -> ModelError:
    return ModelError(f"{place}: {message}")


@contextmanager
def errors_in(entry: Place) -> Iterator[None]:
    """Gives an error inside the block the line of its setting, or else of the entry's `model`."""
    try:
        yield
    except BoxcarError as error:
        keys = error.keys if error.keys and entry.at(*error.keys).exists else ["model"]
        raise error_at(entry.at(*keys), _with_keys(str(error))) from error


def _with_keys(message: str) -> str:
    """Spells the flags in a message as keys. An indented line of flags is one to paste."""
    message = re.sub(r"(?m)^  --.*", lambda flags: _as_lines(flags[0]), message)
    return re.sub(r"--[a-z-]+", lambda name: _as_key(name[0]), message)


def _as_lines(flags: str) -> str:
    lines = []
    for name, value in re.findall(r"(--\S+) (\S+)", flags):
        written = f"[{value.replace(',', ', ')}]" if "," in value else value
        lines.append(f"  {_KEY_OF_FLAG[name]}: {written}")
    return "\n".join(lines)


def _as_key(name: str) -> str:
    return f"`{_KEY_OF_FLAG[name]}`" if name in _KEY_OF_FLAG else name
