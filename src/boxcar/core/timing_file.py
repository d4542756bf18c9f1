"""A small file in which the last step leaves a request's step times, for the ingress to read.

This way a reply goes back exactly as Triton wrote it, and only a request that may be logged or
traced costs anything. The file is a hash table, keyed by the time at which the request arrived. A
later request may overwrite a row.
"""

from __future__ import annotations

import math
import os
import struct
import time
from contextlib import suppress
from pathlib import Path

from boxcar.core.timing import Timing

_PATH, _MIN_SECONDS = "BOXCAR_TIMING_FILE", "BOXCAR_TIMING_MIN_SECONDS"
_ROW = struct.Struct(f"{1 + len(Timing._fields)}d")
_ROWS = 4093  # a prime, so that a coarse clock still uses them all


def timing_variables(path: Path, min_seconds: float) -> dict[str, str]:
    """The environment that makes the steps write the times of requests that take this long."""
    return {_PATH: str(path), _MIN_SECONDS: str(min_seconds)}


class TimingWriter:
    """Writes the rows. It does nothing unless the environment names the file."""

    def __init__(self) -> None:
        self._min_seconds = math.inf
        with suppress(KeyError, OSError):
            self._descriptor = os.open(os.environ[_PATH], os.O_WRONLY | os.O_CREAT, 0o600)
            self._min_seconds = float(os.environ[_MIN_SECONDS])

    def write(self, arrived: float, timing: Timing) -> None:
        if time.monotonic() - arrived >= self._min_seconds:
            with suppress(OSError):  # a full disk must fail no request
                os.pwrite(self._descriptor, _ROW.pack(arrived, *timing), _offset(arrived))


def read_timing(path: Path, arrived: float) -> Timing | None:
    with suppress(OSError, struct.error), path.open("rb", buffering=0) as file:
        owner, *seconds = _ROW.unpack(os.pread(file.fileno(), _ROW.size, _offset(arrived)))
        return Timing(*seconds) if owner == arrived else None
    return None


def _offset(arrived: float) -> int:
    return int(arrived * 1e9) % _ROWS * _ROW.size
