"""The journal of a run, which `--resume` continues from."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from boxcar.batch.detect.inputs import stamp_of
from boxcar.batch.detect.record import Record
from boxcar.client.served import ServedDetector
from boxcar.core.errors import BoxcarError, UsageError
from boxcar.core.files import replacing

log = logging.getLogger(__name__)

FORMAT_VERSION = 2

Entry = dict[str, Any]

_OTHER_DETECTOR = (
    "The run being resumed used another version of the detector, so its results would not match. "
    "Serve that version again, or leave out --resume to start over."
)


class Journal:
    """A file of JSON lines with every result of a run.

    The first line has the run's settings and its detector, which a resumed run must match. Each
    further line is a record with its input's stamp, or marks a video as finished. `Run` appends to
    it, and rebuilds its output files from it on `--resume`. So a kill between two writes neither
    loses nor repeats a result.
    """

    def __init__(self, path: Path, settings: dict[str, Any], served: ServedDetector) -> None:
        self.path = path
        self._labels = served.description.labels
        self._header = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "detector": served.identity,
        }

    def start(
        self,
        resume: bool,
        whole_videos_only: bool,
        loaded: Mapping[str, bytes],
        discard: Callable[[Record], None],
    ) -> None:
        """Opens the journal.

        With `resume` it keeps the last run's successes, and passes that run's other records to
        `discard`.
        """
        with replacing(self.path) as partial_path, partial_path.open("w", encoding="utf-8") as kept:
            kept.write(json.dumps(self._header) + "\n")
            if resume and self.path.exists():
                entries = self._resumable_entries(loaded)
                for entry in self._still_valid(entries, whole_videos_only, loaded, discard):
                    kept.write(json.dumps(entry) + "\n")
        self._file = self.path.open("a", encoding="utf-8", buffering=1)

    def add(self, record: Record, stamp: str | None) -> None:
        self._file.write(json.dumps(record.to_dict() | {"stamp": stamp}) + "\n")

    def finish_video(self, file: str, stamp: str | None) -> None:
        self._file.write(json.dumps({"finished": file, "stamp": stamp}) + "\n")

    def records(self) -> Iterator[Record]:
        return (Record.from_dict(entry) for entry in self._entries() if "file" in entry)

    def finished_videos(self) -> Collection[str]:
        return {entry["finished"] for entry in self._entries() if "finished" in entry}

    def close(self) -> None:
        self._file.close()

    def _entries(self) -> Iterator[Entry]:
        with self.path.open("rb") as file:
            file.readline()
            for line in file:
                try:
                    yield json.loads(line)
                except ValueError:
                    continue  # a kill cut this line short, so its image is done again

    def _still_valid(
        self,
        entries: Iterable[Entry],
        whole_videos_only: bool,
        loaded: Mapping[str, bytes],
        discard: Callable[[Record], None],
    ) -> Iterator[Entry]:
        finished = self.finished_videos()
        stamp_now = lru_cache(maxsize=1)(partial(stamp_of, loaded=loaded))
        changed = set()
        for entry in entries:
            file = entry.get("file") or entry["finished"]
            stamp = stamp_now(file)
            if stamp not in (None, entry["stamp"]):
                changed.add(file)
            is_unfinished_video = whole_videos_only and "frame" in entry and file not in finished
            if not (file in changed or is_unfinished_video or "error" in entry):
                yield entry
            elif "file" in entry:
                discard(Record.from_dict(entry))
        if changed:
            log.info("Inputs that changed since are done again: %d.", len(changed))

    def _resumable_entries(self, loaded: Mapping[str, bytes]) -> Iterator[Entry]:
        """The last run's entries. Raises unless it had these settings and this detector."""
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
        if header["format_version"] < FORMAT_VERSION:
            return migrate(self.path, self._entries, self._labels, loaded)
        if header.get("detector") != self._header["detector"]:
            raise UsageError(_OTHER_DETECTOR)
        return self._entries()


def migrate(
    path: Path,
    entries: Callable[[], Iterator[Entry]],
    labels: Sequence[str],
    loaded: Mapping[str, bytes],
) -> Iterator[Entry]:
    """Converts the entries of format 1, which had neither stamps nor the detector's identity.

    So a changed detector shows only in its class names, and a changed input only by being newer
    than the journal.
    """
    names, written = dict(enumerate(labels)), path.stat().st_mtime_ns
    for found in (found for entry in entries() for found in entry.get("detections", ())):
        if names.get(found["class_id"], str(found["class_id"])) != found["label"]:
            raise UsageError(_OTHER_DETECTOR)
    log.warning(
        "An earlier boxcar began this run, and did not record its detector. The class names "
        "match; if the weights have changed since, leave out --resume."
    )
    for entry in entries():
        file = entry.get("file") or entry["finished"]
        yield entry | {"stamp": None if _modified_after(file, written) else stamp_of(file, loaded)}


def _modified_after(file: str, time_ns: int) -> bool:
    try:
        return Path(file).stat().st_mtime_ns > time_ns
    except (OSError, ValueError):
        return False
