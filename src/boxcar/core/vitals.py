"""What the supervisor and a step's instance tell each other, in a folder that they share.

Triton's metrics are by model, so they cannot show one instance that hangs among several.
"""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

LAYOUT = struct.Struct("=dq")


class Vitals(NamedTuple):
    busy_since: float = 0
    """On the monotonic clock; 0 between batches."""
    deferred: int = 0
    """Requests that Triton has handed over for good, and that die with the instance."""

    @classmethod
    def read(cls, folder: Path, pid: int) -> Vitals:
        try:
            return cls(*LAYOUT.unpack(vitals_file(folder, pid).read_bytes()))
        except (OSError, struct.error):
            return cls()  # not one of boxcar's steps, or one from before it kept them


def vitals_file(folder: Path, pid: int) -> Path:
    return folder / str(pid)


def outage_file(folder: Path, detector: str, version: int | str) -> Path:
    """It exists while one of that version's steps is being replaced."""
    return folder / f"{detector}.{version}.down"
