"""The library and precision that run a detector. On a GPU, a check decides which."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from boxcar.core.manifest import Precision


@dataclass(frozen=True)
class Engine:
    library: str
    precision: Precision
    half: bool = False
    """Whether layers that the graph has in FP32 run in FP16."""

    def __str__(self) -> str:
        rest = " and FP16" if self.half and self.precision == "int8" else ""
        return f"{self.library} in {self.precision.upper()}{rest}"


class Attempt(NamedTuple):
    engine: Engine
    make: Callable[[Path], None] | None = None
    """Writes the engine's files into this folder, or raises a `BoxcarError`."""


Check = Callable[[Engine], None]
"""Runs the engine whose files are in place, and raises ServerError unless its answers are right."""


def engines_for(library: str, asked: Precision, own: Precision) -> list[Engine]:
    """The engines to try for a graph in precision `own`, the fastest first."""
    as_it_is = Engine(library, own)
    if asked == "fp32" or own == "fp16":
        return [as_it_is]
    return [Engine(library, "int8" if own == "int8" else "fp16", half=True), as_it_is]
