"""The processes of Triton's Python models, remembered as a dead one no longer says its name."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from boxcar.core.vitals import Vitals, vitals_file
from boxcar.server.process import TritonProcess

_STUB = "triton_python_backend_stub"


class Instance(NamedTuple):
    process: psutil.Process
    model: str
    version: str

    @property
    def status(self) -> str:
        try:
            return self.process.status()
        except psutil.Error:
            return psutil.STATUS_DEAD

    @property
    def is_dead(self) -> bool:
        return self.status in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)

    def kill(self) -> None:
        with suppress(psutil.Error):
            self.process.kill()


class Instances:
    def __init__(self, triton: TritonProcess) -> None:
        self._triton = triton
        self._known: dict[psutil.Process, Instance] = {}
        self._retired: set[psutil.Process] = set()
        self._looking = threading.Lock()

    def look(self) -> list[Instance]:
        """Those that are loading, serving or dead, but for the retired ones."""
        with self._looking:
            processes = self._triton.processes()
            for gone in self._known.keys() - set(processes):
                del self._known[gone]
                self._retired.discard(gone)
                vitals_file(self._triton.vitals, gone.pid).unlink(missing_ok=True)
            for process in set(processes) - self._known.keys():
                with suppress(psutil.Error, ValueError):
                    program, entry, *_ = map(Path, process.cmdline())
                    if program.name == _STUB and process.ppid() == processes[0].pid:
                        model, version = entry.parent.parts[-2:]
                        self._known[process] = Instance(process, model, version)
            return [each for each in self._known.values() if each.process not in self._retired]

    def retire(self, instances: Iterable[Instance]) -> None:
        """Triton keeps a replaced model, dead processes and all, while a request refers to it."""
        with self._looking:
            self._retired.update(each.process for each in instances)

    def vitals(self, instance: Instance) -> Vitals:
        return Vitals.read(self._triton.vitals, instance.process.pid)
