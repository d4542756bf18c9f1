"""The axes of a benchmark, and the server settings that they span."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from boxcar.backends.registry import BACKENDS
from boxcar.core.cores import usable_cores
from boxcar.core.errors import UsageError, flag, quoted
from boxcar.core.manifest import PRECISIONS

AUTO = "auto"
_BACKENDS = {backend.label: backend for backend in BACKENDS}
LABELS = tuple(_BACKENDS)
SERVER_AXES = ("backend", "precision", "batching", "max_batch", "instances")
_WORDS = {
    "backend": (AUTO, *_BACKENDS),
    "precision": (AUTO, *PRECISIONS),
    "batching": ("on", "off"),
    "protocol": ("http", "grpc"),
    "max_batch": (AUTO,),
    "instances": (AUTO,),
    "concurrency": (),
}
_MAXIMA = {"max_batch": 1024, "instances": 256, "concurrency": 1024}
AXES = tuple(_WORDS)


@dataclass(frozen=True)
class Setting:
    """The build settings of one server. None leaves the choice to the build."""

    backend: str | None = None
    precision: str | None = None
    max_batch: int | None = None
    instances: int | None = None

    def build_settings(self) -> dict[str, Any]:
        settings = {key: value for key, value in vars(self).items() if value is not None}
        if self.backend:
            backend = _BACKENDS[self.backend]
            settings["backend"] = backend.name
            if backend.trt_accelerator:
                settings["trt_accelerator"] = True
        return settings

    def __str__(self) -> str:
        words = (self.backend, self.precision)
        counts = (("max batch", self.max_batch), ("instances", self.instances))
        parts = [*filter(None, words), *(f"{name} {count}" for name, count in counts if count)]
        return ", ".join(parts) or "defaults"


@dataclass(frozen=True)
class Matrix:
    """The values to try. Each combination of the three lists is a cell."""

    settings: list[Setting]
    protocols: list[str]
    concurrencies: list[int]

    @classmethod
    def of(cls, typed: Mapping[str, str | None], with_int8: bool = False) -> Matrix:
        """`typed` holds each axis's comma-separated values, or None for its usual ones."""
        cores = usable_cores()
        usual = {
            "backend": ",".join(_BACKENDS),
            "precision": "auto,int8" if with_int8 else AUTO,
            "batching": "on" if typed.get("max_batch") else "on,off",
            "max_batch": AUTO,
            "instances": AUTO,
            "protocol": "http,grpc",
            "concurrency": f"1,{min(cores * 2, 16)},{min(cores * 8, 96)}",
        }
        axes = {
            axis: _values(axis, usual[axis] if typed.get(axis) is None else str(typed[axis]))
            for axis in AXES
        }
        settings = [
            Setting(backend, precision, max_batch if batching == "on" else 1, instances)
            for backend, precision, batching, max_batch, instances in product(
                *(axes[axis] for axis in SERVER_AXES)
            )
        ]
        return cls(list(dict.fromkeys(settings)), axes["protocol"], axes["concurrency"])


def _values(axis: str, text: str) -> list[Any]:
    words = [word for word in re.split(r"[,\s]+", text.lower()) if word] or [""]
    values: list[Any] = []
    for word in words:
        if word in _WORDS[axis]:
            values.append(None if word == AUTO else word)
        elif re.fullmatch("[0-9]{1,4}", word) and 1 <= int(word) <= _MAXIMA.get(axis, 0):
            values.append(int(word))
        else:
            numbers = [f"numbers from 1 to {_MAXIMA[axis]}"] if axis in _MAXIMA else []
            raise UsageError(
                f"{flag(axis)} takes a list of {', '.join([*_WORDS[axis], *numbers])}; "
                f"not {quoted(word)}."
            )
    return list(dict.fromkeys(values))
