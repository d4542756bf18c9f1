"""Changes made at run time, kept in a file of their own so that streams.yaml is never written."""

from __future__ import annotations

import glob
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from boxcar.core.errors import FileError, SettingError, UsageError
from boxcar.core.files import write_atomically
from boxcar.core.text_file import read_text
from boxcar.streams.sources.source import Source
from boxcar.streams.stream import Stream

FORMAT_VERSION = 2
_MAX_DEPTH = 32


class _Versioned(BaseModel):
    format_version: int


class _Stored(_Versioned):
    streams: dict[str, dict[str, Any] | None]
    patches: dict[str, dict[str, Any]] = {}  # may be left out, so format 1 needs no migration


@dataclass(frozen=True)
class Overlay:
    """The streams of the streams file, with the changes that requests have made to them.

    It is immutable: `with_stream`, `with_patch` and `without` return a checked copy, which the
    caller then writes. A source that comes from the streams file is never stored here, so that its
    password stays in that file alone.
    """

    path: Path
    base: Mapping[str, Stream]
    changes: Mapping[str, Mapping[str, Any] | None]
    """Whole streams' settings, by id. None is a deletion.

    Settings without a source keep the one from the streams file.
    """
    patches: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Single settings that override the base file's, by the stream's id."""

    @classmethod
    def read(cls, path: Path, base: Mapping[str, Stream]) -> Overlay:
        if not path.exists():
            return cls(path, base, {})
        try:
            content = strict_json(read_text(path))
            if _Versioned.model_validate(content).format_version > FORMAT_VERSION:
                raise FileError(f"{path} is from a newer boxcar. Upgrade boxcar to use it.")
            stored = _Stored.model_validate(content)
            overlay = cls(path, base, stored.streams, stored.patches)
            overlay.streams()
        except ValueError as error:
            reason = _reason_for(error).rstrip(".")
            raise FileError(
                f"{path} is damaged ({reason}). Correct it, or move it away to lose its changes."
            ) from None
        return overlay

    def streams(self) -> dict[str, Stream]:
        names = dict.fromkeys([*self.base, *self.changes])
        return {name: stream for name in names if (stream := self._stream(name))}

    def stream(self, name: str) -> Stream:
        if stream := self._stream(name):
            return stream
        raise UsageError("The stream has just been deleted.")

    def with_stream(self, name: str, given: Any) -> Overlay:
        if not isinstance(given, dict):
            raise UsageError('Send a JSON object, like {"source": "rtsp://camera/stream"}.')
        if given.get("id", name) != name:
            raise SettingError("the id in the body is not the one in the URL. Leave it out.", "id")
        # What GET returns can be sent back, with its status and its masked source.
        settings = {key: value for key, value in given.items() if key not in ("id", "status")}
        current, source = self._stream(name), settings.pop("source", None)
        if current is None or source not in (None, current.source.shown):
            if "***" in str(source):
                raise SettingError("source still has *** in it. Put its secret back.", "source")
            settings["source"] = source
        elif "source" in (self.changes.get(name) or {}):
            settings["source"] = current.source.location
        changed = self._with(name, settings)
        changed.stream(name)
        return changed

    def with_patch(self, name: str, patch: Any) -> Overlay:
        """Applies a JSON merge patch to a stream: objects are merged, and null removes."""
        if not isinstance(patch, dict):
            raise UsageError('Send a JSON object with what changes, like {"paused": true}.')
        current = self.stream(name).to_dict()
        changes = {key: _merged(current.get(key), value) for key, value in patch.items()}
        whole = self.with_stream(name, current | changes)
        settings = whole.changes[name] or {}
        if name in self.changes or "source" in settings:
            return whole
        original, now = self.base[name].to_dict(), whole.stream(name).to_dict()
        own = {key: now[key] for key in now if key in patch or key in self.patches.get(name, {})}
        own = {key: value for key, value in own.items() if value != original[key]}
        others = {key: value for key, value in self.patches.items() if key != name}
        return replace(self, patches=others | ({name: own} if own else {}))

    def without(self, name: str) -> Overlay:
        deleted = self._with(name, None)
        changes = {k: v for k, v in deleted.changes.items() if k != name or name in self.base}
        return replace(deleted, changes=changes)

    def write(self) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "streams": self.changes,
            "patches": self.patches,
        }
        write_atomically(self.path, json.dumps(stored, indent=2) + "\n", private=True)

    def remove_leftovers(self) -> None:
        """Deletes the partial files of a write that was killed, because they hold passwords."""
        path = self.path.resolve()
        for partial in path.parent.glob(f".{glob.escape(path.stem[:50])}.*.partial*"):
            partial.unlink(missing_ok=True)

    def _stream(self, name: str) -> Stream | None:
        if name not in self.changes:
            if name not in self.base or name not in self.patches:
                return self.base.get(name)
            return self._with_base_source(name, {**self.base[name].to_dict(), **self.patches[name]})
        given = self.changes[name]
        if given is not None and "source" in given:
            return Stream.of({**given, "id": name}, Source.of_network)
        # A change to a stream that the base file no longer has is kept, in case that comes back.
        return (
            self._with_base_source(name, given) if given is not None and name in self.base else None
        )

    def _with(self, name: str, settings: Mapping[str, Any] | None) -> Overlay:
        patches = {key: value for key, value in self.patches.items() if key != name}
        return replace(self, changes={**self.changes, name: settings}, patches=patches)

    def _with_base_source(self, name: str, given: Mapping[str, Any]) -> Stream:
        source = self.base[name].source
        return Stream.of({**given, "id": name, "source": source.shown}, lambda _: source)


def overlay_beside(streams_file: Path) -> Path:
    return streams_file.with_suffix(".overlay.json")


def _merged(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if patch.get(key, True) is not None}


def _reason_for(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]  # its own text would quote the values, with their passwords
    return f"{'.'.join(map(str, first['loc'])) or 'its top'}: {first['msg']}"


def strict_json(text: str | bytes) -> Any:
    """Parses JSON.

    NaN and deep nesting raise ValueError too, as readers of events may refuse them.
    """

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number[:20]} is not a JSON number")
        return value

    def depth(value: Any) -> int:
        parts = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, parts), default=0) if isinstance(value, dict | list) else 0

    try:
        value = json.loads(text, parse_float=finite, parse_constant=finite)
        if depth(value) <= _MAX_DEPTH:
            return value
    except RecursionError:
        pass
    raise ValueError("it is nested too deeply")
