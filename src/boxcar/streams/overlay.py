"""Changes made at run time, kept in a file of their own so that streams.yaml is never written."""

from __future__ import annotations

import glob
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from boxcar.core.errors import FileError, UsageError
from boxcar.core.files import write_atomically
from boxcar.core.text_file import read_text
from boxcar.streams.sources.source import Source
from boxcar.streams.stream import SettingError, Stream

FORMAT_VERSION = 1
_MOST_DEPTH = 32


class _Versioned(BaseModel):
    format_version: int


class _Stored(_Versioned):
    streams: dict[str, dict[str, Any] | None]


@dataclass(frozen=True)
class Overlay:
    path: Path
    base: Mapping[str, Stream]
    changes: Mapping[str, Mapping[str, Any] | None]
    """By id. None is a deletion, and settings without a source keep the base file's."""

    @classmethod
    def read(cls, path: Path, base: Mapping[str, Stream]) -> Overlay:
        if not path.exists():
            return cls(path, base, {})
        try:
            content = strict_json(read_text(path))
            if _Versioned.model_validate(content).format_version > FORMAT_VERSION:
                raise FileError(f"{path} is from a newer boxcar. Upgrade boxcar to use it.")
            overlay = cls(path, base, _Stored.model_validate(content).streams)
            overlay.streams()
        except ValueError as error:
            reason = _reason_for(error).rstrip(".")
            raise FileError(
                f"{path} is damaged ({reason}). Correct it, or move it away to lose its changes."
            ) from None
        return overlay

    def streams(self) -> dict[str, Stream]:
        streams = dict(self.base)
        for name, given in self.changes.items():
            if given is None:
                streams.pop(name, None)
            elif "source" in given:
                streams[name] = Stream.of({**given, "id": name}, Source.of_network)
            elif name in self.base:  # else it waits, in case the base file gets that stream back
                streams[name] = self._with_base_source(name, given)
        return streams

    def with_stream(self, name: str, given: Any) -> Overlay:
        if not isinstance(given, dict):
            raise UsageError('Send a JSON object, like {"source": "rtsp://camera/stream"}.')
        if given.get("id", name) != name:
            raise SettingError("id", "the id in the body is not the one in the URL. Leave it out.")
        # What GET returns can be sent back, with its status and its masked source.
        settings = {key: value for key, value in given.items() if key not in ("id", "status")}
        current, source = self.streams().get(name), settings.pop("source", None)
        if current is None or source not in (None, current.source.shown):
            if "***" in str(source):
                raise SettingError("source", "source still has *** in it. Put its secret back.")
            settings["source"] = source
        elif "source" in (self.changes.get(name) or {}):
            settings["source"] = current.source.location
        changed = replace(self, changes={**self.changes, name: settings})
        changed.streams()
        return changed

    def without(self, name: str) -> Overlay:
        changes = {key: value for key, value in self.changes.items() if key != name}
        return replace(self, changes=changes | ({name: None} if name in self.base else {}))

    def write(self) -> None:
        stored = {"format_version": FORMAT_VERSION, "streams": self.changes}
        write_atomically(self.path, json.dumps(stored, indent=2) + "\n", private=True)

    def remove_leftovers(self) -> None:
        """Of a write that was killed. They hold passwords."""
        path = self.path.resolve()
        for partial in path.parent.glob(f".{glob.escape(path.stem[:50])}.*.partial*"):
            partial.unlink(missing_ok=True)

    def _with_base_source(self, name: str, given: Mapping[str, Any]) -> Stream:
        source = self.base[name].source
        return Stream.of({**given, "id": name, "source": source.shown}, lambda _: source)


def _reason_for(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]  # its own text would quote the values, with their passwords
    return f"{'.'.join(map(str, first['loc'])) or 'its top'}: {first['msg']}"


def strict_json(text: str | bytes) -> Any:
    """Raises ValueError also for NaN and deep nesting, which readers of the events may refuse."""

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number[:20]} is not a JSON number")
        return value

    def depth(value: Any) -> int:
        parts = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, parts), default=0) if isinstance(value, dict | list) else 0

    try:
        value = json.loads(text, parse_float=finite, parse_constant=finite)
        if depth(value) <= _MOST_DEPTH:
            return value
    except RecursionError:
        pass
    raise ValueError("it is nested too deeply")
