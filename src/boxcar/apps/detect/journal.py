"""The record of a run that `--resume` continues from.

Output files are rebuilt from it, so that a kill between two of them loses and doubles nothing.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from boxcar.apps.detect.record import FORMAT_VERSION, Record
from boxcar.core.errors import BoxcarError, UsageError
from boxcar.core.files import replacing


class Journal:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path = path
        self._header = {"format_version": FORMAT_VERSION, "settings": settings}

    def start(self, resume: bool, whole_videos_only: bool) -> None:
        """Keeps the successes of the last run if `resume`; failures get another try."""
        with replacing(self.path) as partial, partial.open("w", encoding="utf-8") as kept:
            kept.write(json.dumps(self._header) + "\n")
            if resume and self.path.exists():
                self._check_header()
                finished = self.finished_videos()
                for entry in self._entries():
                    torn_video = "frame" in entry and entry["file"] not in finished
                    if "error" not in entry and not (whole_videos_only and torn_video):
                        kept.write(json.dumps(entry) + "\n")
        self._file = self.path.open("a", encoding="utf-8", buffering=1)

    def add(self, record: Record) -> None:
        self._file.write(json.dumps(record.to_dict()) + "\n")

    def finish_video(self, file: str) -> None:
        self._file.write(json.dumps({"finished": file}) + "\n")

    def records(self) -> Iterator[Record]:
        return (Record.from_dict(entry) for entry in self._entries() if "file" in entry)

    def finished_videos(self) -> Collection[str]:
        return {entry["finished"] for entry in self._entries() if "finished" in entry}

    def close(self) -> None:
        self._file.close()

    def _entries(self) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as file:
            file.readline()
            for line in file:
                try:
                    yield json.loads(line)
                except ValueError:
                    continue  # torn by a kill; that image is simply done again

    def _check_header(self) -> None:
        try:
            with self.path.open("rb") as file:
                header = json.loads(file.readline())
            newer, before = header["format_version"] > FORMAT_VERSION, header["settings"]
        except (ValueError, KeyError, TypeError):
            newer, before = True, None
        if newer:
            raise BoxcarError(
                f"{self.path} is damaged, or from a newer boxcar. Leave out --resume."
            )
        if before != self._header["settings"]:
            raise UsageError(
                f"The run being resumed had other settings: {json.dumps(before)}. "
                "Use those, or leave out --resume."
            )
