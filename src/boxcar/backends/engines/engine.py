"""The library and precision that run a detector. On a GPU, a check decides which."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from boxcar.backends.gpus.gpu import Gpu
from boxcar.core.manifest import ENGINE_FOLDER, Precision

HALF_GRAPH = "half.onnx"


@dataclass(frozen=True)
class Engine:
    """A way to run a graph, such as TensorRT in FP16. Its files are in `engine_folder`."""

    library: str
    precision: Precision
    half: bool = False
    """Whether layers that the graph has in FP32 run in FP16."""

    def __str__(self) -> str:
        rest = " and FP16" if self.half and self.precision == "int8" else ""
        return f"{self.library} in {self.precision.upper()}{rest}"


class Attempt(NamedTuple):
    """An engine to try, and how to build it."""

    engine: Engine
    make: Callable[[Path], None] | None = None
    """Writes the engine's files into this folder, or raises a `BoxcarError`."""


Check = Callable[[Engine], None]
"""Runs the engine whose files are in place, and raises ServerError unless its answers are right."""


def engine_folder(graph: Path, gpu: Gpu) -> Path:
    return graph.parent / ENGINE_FOLDER / gpu.kind


def load_from_engines(config: Any, graph: Path, gpus: Iterable[Gpu], file: str) -> None:
    """Edits a config, so that on each GPU Triton loads `file` from that GPU's engine folder."""
    for gpu in gpus:
        link = graph.with_name(f"{gpu.kind}-{file}")
        link.unlink(missing_ok=True)
        link.symlink_to((engine_folder(graph, gpu) / file).relative_to(graph.parent))
        config.default_model_filename = link.name
        if gpu.capability:
            config.cc_model_filenames[gpu.capability] = link.name


def engines_for(library: str, asked: Precision, own: Precision) -> list[Engine]:
    """The engines to try for a graph in precision `own`, the fastest first."""
    unchanged = Engine(library, own)
    if asked == "fp32" or own == "fp16":
        return [unchanged]
    return [Engine(library, "int8" if own == "int8" else "fp16", half=True), unchanged]
