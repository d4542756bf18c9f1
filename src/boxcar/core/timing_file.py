"""A small file in which the last step leaves each request's step times, for the ingress to look up.

So a reply goes back as Triton wrote it, and only a request that is logged or traced costs a read.
A row belongs to the time at which its request arrived, and is overwritten by a later one.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from pathlib import Path

from boxcar.core.timing import Timing

PATH_VARIABLE = "BOXCAR_TIMING_FILE"
_ROW = struct.Struct(f"{1 + len(Timing._fields)}d")
_ROWS = 4093  # a prime, so that a coarse clock still uses them all


class TimingWriter:
    """It writes nothing unless the environment names the file, as on a bare Triton."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with suppress(KeyError, OSError):
            self._descriptor = os.open(os.environ[PATH_VARIABLE], os.O_WRONLY | os.O_CREAT, 0o600)

    def write(self, arrived: float, timing: Timing) -> None:
        if self._descriptor is not None:
            with suppress(OSError):  # a full disk must fail no request
                os.pwrite(self._descriptor, _ROW.pack(arrived, *timing), _offset(arrived))


def read_timing(path: Path, arrived: float) -> Timing | None:
    with suppress(OSError, struct.error), path.open("rb", buffering=0) as file:
        owner, *seconds = _ROW.unpack(os.pread(file.fileno(), _ROW.size, _offset(arrived)))
        return Timing(*seconds) if owner == arrived else None
    return None


def _offset(arrived: float) -> int:
    return int(arrived * 1e9) % _ROWS * _ROW.size
