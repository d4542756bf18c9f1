"""The facts about a machine that decide what boxcar can do on it."""

from __future__ import annotations

import math
import os
import resource
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from boxcar.backends.child import run_module
from boxcar.backends.gpus.gpu import VISIBLE_DEVICES
from boxcar.backends.gpus.survey import Survey
from boxcar.backends.tensorrt.bindings import has_bindings
from boxcar.client import control
from boxcar.core.errors import BoxcarError, needs_extra
from boxcar.measure.machine import describe_machine
from boxcar.server.installation import Installation

_PACKAGES = ("onnxruntime", "onnxruntime-gpu", "openvino", "onnx", "numpy", "av")
_MIN_SHARED_MIB = 1024
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Triton:
    """The Triton that was started, or the `problem` that kept it from starting."""

    version: str | None = None
    embedded: bool | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Limits:
    """This process's limits. None stands for no limit."""

    open_files: int | None
    most_open_files: int | None
    """What boxcar can raise `open_files` to."""
    stack_mib: int | None
    memory_mib: int | None


@dataclass(frozen=True)
class Facts:
    """The part of the report that needs no model. Its fields are keys of the JSON."""

    machine: dict[str, Any]
    packages: dict[str, str]
    driver: str | None
    gpus: list[dict[str, Any]]
    gpu_problem: str | None
    visible_devices: str | None
    triton: Triton
    tensorrt: str
    shared_memory_mib: int
    free_shared_memory_mib: int
    limits: Limits

    @classmethod
    def gather(cls, found: Survey) -> Facts:
        machine = describe_machine()
        shared = shutil.disk_usage("/dev/shm") if Path("/dev/shm").is_dir() else None
        return cls(
            machine=machine,
            packages=_packages(),
            driver=next((gpu.driver for gpu in found.gpus if gpu.driver), None),
            # A UUID identifies someone's hardware, and no fault depends on it.
            gpus=[{k: v for k, v in gpu._asdict().items() if k != "uuid"} for gpu in found.gpus],
            gpu_problem=found.problem,
            visible_devices=os.environ.get(VISIBLE_DEVICES),
            triton=_started_triton(),
            tensorrt=_tensorrt(),
            shared_memory_mib=shared.total // 2**20 if shared else 0,
            free_shared_memory_mib=shared.free // 2**20 if shared else 0,
            limits=_limits(machine["memory_mib"]),
        )

    def warnings(self) -> list[str]:
        if self.shared_memory_mib >= _MIN_SHARED_MIB:
            return []
        return ["/dev/shm is small, so large images may fail. In Docker, pass --shm-size=1g."]


def _packages() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def _started_triton() -> Triton:
    """Starts Triton with the blank model, which shows that its Python backend works too."""
    try:
        installation = Installation.find()
        with needs_extra("server"):
            from boxcar.server.private import blank_models, private_triton
        with private_triton(installation, blank_models) as triton:
            about = control.call(triton.http, "/v2")
    except BoxcarError as error:
        return Triton(problem=str(error))
    return Triton(about["version"], installation.embedded)


def _tensorrt() -> str:
    if not has_bindings():
        return "no Python bindings are installed"
    try:
        return run_module("boxcar.backends.tensorrt.builder", ["version"], {})
    except BoxcarError as error:
        return f"does not start: {error}"


def _limits(machine_mib: int) -> Limits:
    open_files, most_open_files = map(_limit, resource.getrlimit(resource.RLIMIT_NOFILE))
    stack = _limit(resource.getrlimit(resource.RLIMIT_STACK)[0])
    stack_mib = None if stack is None else stack // 2**20
    return Limits(open_files, most_open_files, stack_mib, _memory_limit(machine_mib))


def _limit(value: int) -> int | None:
    return None if value == resource.RLIM_INFINITY else value


def _memory_limit(machine_mib: int) -> int | None:
    """The container's limit on memory, or None if it has none below the machine's."""
    mib = math.inf
    for path in map(Path, _MEMORY_LIMITS):
        with suppress(OSError, ValueError):
            mib = int(path.read_text()) // 2**20
    return int(mib) if mib < machine_mib else None
