"""Keeping this instance's `Vitals` where the supervisor can read them, even after its death."""

from __future__ import annotations

import mmap
import os
import threading
import time
from pathlib import Path

from boxcar.core.contract import VITALS_VARIABLE
from boxcar.core.errors import UnavailableError
from boxcar.core.vitals import LAYOUT, outage_file, vitals_file

_FOLDER = os.environ.get(VITALS_VARIABLE)


class OwnVitals:
    """As a context, it marks a batch."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | bytearray = bytearray(LAYOUT.size)
        self._busy_since, self._deferred = 0.0, 0
        self._writing = threading.Lock()
        if _FOLDER:
            with vitals_file(Path(_FOLDER), os.getpid()).open("w+b", buffering=0) as file:
                file.write(self._memory)
                self._memory = mmap.mmap(file.fileno(), LAYOUT.size)

    def __enter__(self) -> None:
        self._busy_since = time.monotonic()
        self.defer(0)

    def __exit__(self, *_: object) -> None:
        self._busy_since = 0
        self.defer(0)

    def defer(self, change: int) -> None:
        with self._writing:
            self._deferred += change
            # Not `pack_into`, which zeroes its target first.
            self._memory[:] = LAYOUT.pack(self._busy_since, self._deferred)


class Outage:
    """Behind a dead step, a request would wait and then get a 500. The first step answers 503."""

    def __init__(self, detector: str, version: str) -> None:
        self._detector = detector
        self._file = _FOLDER and str(outage_file(Path(_FOLDER), detector, version))

    def check(self) -> None:
        if self._file and os.access(self._file, os.F_OK):
            raise UnavailableError(
                f"{self._detector} is being reloaded after a fault. Try again shortly."
            )
