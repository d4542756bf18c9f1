"""The history of a detector's versions. It also covers those whose files were pruned."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from boxcar.core.errors import ModelError
from boxcar.core.files import write_atomically

FORMAT_VERSION = 1
HISTORY_FILE = "history.json"
_MAX_VERSIONS = 200
_MAX_RECORDS = 20  # of one version's comparisons, and of its live periods


@dataclass
class Entry:
    """The record of one version."""

    version: int
    built_at: str | None = None
    source: str | None = None
    source_sha256: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The build settings that the user gave."""
    results: dict[str, Any] = field(default_factory=dict)
    """What the build chose and measured."""
    comparisons: list[dict[str, Any]] = field(default_factory=list)
    live: list[dict[str, str | None]] = field(default_factory=list)
    """Each period in which it was live: `how` it began, and its times `from` and `until`."""

    def add_comparison(self, comparison: dict[str, Any]) -> None:
        self.comparisons = [*self.comparisons, {"at": now()} | comparison][-_MAX_RECORDS:]


@dataclass
class History:
    """A detector's `history.json`: each version's record, and which ones are live and staged."""

    entries: dict[int, Entry] = field(default_factory=dict)
    chain: list[int] = field(default_factory=list)
    """The live version, then those that rollbacks return to in turn."""
    staged: int | None = None

    def entry(self, version: int) -> Entry:
        return self.entries.setdefault(version, Entry(version))

    def go_live(self, version: int, how: str | None, at: str | None) -> None:
        """Records that a version is live. A rollback takes the later versions off the chain."""
        if self.chain[:1] == [version]:
            return
        if self.chain and (periods := self.entry(self.chain[0]).live):
            periods[-1]["until"] = at
        entry = self.entry(version)
        entry.live = [*entry.live, {"how": how, "from": at, "until": None}][-_MAX_RECORDS:]
        earlier = (
            self.chain[self.chain.index(version) + 1 :] if version in self.chain else self.chain
        )
        self.chain = [version, *earlier][:_MAX_VERSIONS]
        if self.staged == version:
            self.staged = None

    def write(self, folder: Path) -> None:
        versions = sorted(self.entries)
        kept = {*versions[-_MAX_VERSIONS:], *self.chain[:1]}
        stored = {
            "format_version": FORMAT_VERSION,
            "chain": self.chain,
            "staged": self.staged,
            "versions": [asdict(self.entries[version]) for version in versions if version in kept],
        }
        write_atomically(folder / HISTORY_FILE, json.dumps(stored, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> History | None:
        path = folder / HISTORY_FILE
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise ModelError(f"{path} is from a newer boxcar. Upgrade boxcar to use it.")
            entries = {int(each["version"]): Entry(**each) for each in stored["versions"]}
            staged = None if stored["staged"] is None else int(stored["staged"])
            return cls(entries, list(map(int, stored["chain"])), staged)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"{path} is damaged ({error}). Correct it, or move it away to start a new one."
            ) from error


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
