"""ONNX Runtime on a GPU."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from boxcar.core.errors import ServerError
from boxcar.core.manifest import ENGINE_FOLDER
from boxcar.steps.runtimes.onnxruntime import import_onnxruntime, session_options

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
_PLAN_FILE = "session.json"
_CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # the exhaustive one takes seconds for every batch size
    "arena_extend_strategy": "kSameAsRequested",  # instances share the GPU's memory
    "use_tf32": "0",  # or FP32 layers round their inputs as FP16 does, from Ampere on
}


@dataclass(frozen=True)
class SessionPlan:
    """How the step opens its graph. `boxcar serve` writes the one that passed its check."""

    provider: str = CUDA
    options: dict[str, str] = field(default_factory=dict)
    graph: str | None = None
    """A file in the engine's folder, to run in place of the built graph."""

    def write(self, folder: Path) -> None:
        (folder / _PLAN_FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> SessionPlan:
        return cls(**json.loads((folder / _PLAN_FILE).read_bytes()))


class Placement(NamedTuple):
    """The GPU that an instance runs on. The step reads it from the instance's name."""

    number: int
    """CUDA's number for it, in Triton's process."""
    kind: str

    def group_name(self, model: str) -> str:
        return f"{model}_gpu{self.number}_{self.kind}"

    @classmethod
    def of_instance(cls, name: str) -> Placement | None:
        found = re.search(r"_gpu([0-9]+)_([^_]+)(_[0-9]+)?$", name)
        return cls(int(found[1]), found[2]) if found else None


def planned_session(graph: Path, instance: str) -> Any:
    """Opens the session that the server chose for the GPU of the instance with this name."""
    placement = Placement.of_instance(instance)
    if placement is None:  # a bare Triton gets the CUDA provider, which needs no check
        return gpu_session(graph, CUDA, {})
    folder = graph.parent / ENGINE_FOLDER / placement.kind
    plan = SessionPlan.read(folder)
    options = dict(plan.options)
    if plan.provider == TENSORRT:
        options |= {
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(folder.resolve()),
        }
    graph = folder / plan.graph if plan.graph else graph
    return gpu_session(graph, plan.provider, options, placement.number)


def gpu_session(graph: Path, provider: str, options: Mapping[str, str], device: int = 0) -> Any:
    """Opens a session, and raises unless `provider` runs it.

    Left to itself, ONNX Runtime falls back to the CPU when a provider does not start.
    """
    onnxruntime = import_onnxruntime()
    if provider not in onnxruntime.get_available_providers():
        raise ServerError(f"This ONNX Runtime has no {provider}. Install onnxruntime-gpu instead.")
    if hasattr(onnxruntime, "preload_dlls"):  # NVIDIA's builds for a Jetson may lack it
        onnxruntime.preload_dlls()
    if provider == TENSORRT:
        with suppress(ImportError):
            importlib.import_module("tensorrt_libs")  # loads the libraries that pip installed

    settings = session_options(threads=1)  # the cores are for decoding
    providers = {provider: dict(options)}
    providers[CUDA] = _CUDA_OPTIONS | providers.get(CUDA, {})
    placed = [(name, own | {"device_id": str(device)}) for name, own in providers.items()]
    session = onnxruntime.InferenceSession(
        str(graph), settings, providers=placed, enable_fallback=0
    )
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise ServerError(f"{provider} did not start. ONNX Runtime's own log says why.")
    return session
