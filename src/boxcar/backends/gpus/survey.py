"""Which GPUs this process may use, or why there are none."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from boxcar.backends.gpus.gpu import VISIBLE_DEVICES, Gpu
from boxcar.backends.gpus.requirements import why_too_old
from boxcar.core.errors import ServerError, quoted


class Board(NamedTuple):
    """A physical GPU, and the MIG slices that it is cut into."""

    whole: Gpu
    slices: list[Gpu]

    @property
    def devices(self) -> list[Gpu]:
        """The devices that can be used: its MIG slices if it has any, or else the whole GPU."""
        return self.slices or [self.whole]


class Survey(NamedTuple):
    """The GPUs that this process may use, and why any are missing."""

    gpus: list[Gpu]
    problem: str | None = None
    """A clause that says why there are none."""
    too_old: Mapping[int, str] = {}
    """For the number of each GPU that was left out as too old, a clause that says why."""


def visible_gpus() -> list[Gpu]:
    return survey().gpus


def survey() -> Survey:
    found = _visible()
    too_old = {gpu.number: why for gpu in found.gpus if (why := why_too_old(gpu, _driver_cuda))}
    usable = [gpu for gpu in found.gpus if gpu.number not in too_old]
    if usable:
        return Survey(usable, None, too_old)
    return Survey([], next(iter(too_old.values()), found.problem), too_old)


def _driver_cuda() -> int:
    """The major release of CUDA that the driver supports, or 0 if it does not start."""
    try:
        return int(re.findall("[0-9]+", _ask_cuda()[0].driver)[0])
    except ServerError:
        return 0


def _visible() -> Survey:
    try:
        boards = _ask_nvml()
    except ServerError as error:
        try:
            return Survey(_ask_cuda())  # a Jetson may have no NVML
        except ServerError as cuda_error:
            return Survey([], f"{error}, and {cuda_error}")

    visible = os.environ.get(VISIBLE_DEVICES)
    if visible is None:
        return Survey([gpu for board in boards for gpu in board.devices])
    names = [name.strip() for name in visible.split(",")]
    if any(name.isdigit() for name in names) and not _numbered_alike(boards):
        try:
            names = [gpu.uuid for gpu in _ask_cuda()]
        except ServerError as error:
            return Survey(
                [],
                f"{VISIBLE_DEVICES} gives numbers, but the GPUs differ and {error}. Set "
                "CUDA_DEVICE_ORDER=PCI_BUS_ID, or give UUIDs",
            )
    gpus = _named(boards, names)
    return Survey(gpus, None if gpus else f"{VISIBLE_DEVICES}={quoted(visible)} hides every GPU")


def _numbered_alike(boards: list[Board]) -> bool:
    """Whether CUDA and NVML number the GPUs alike. CUDA puts the fastest first by default."""
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return by_bus or len({board.whole.name for board in boards}) == 1


def _named(boards: list[Board], names: list[str]) -> list[Gpu]:
    """The GPUs that these names pick. As in CUDA, the list ends at the first unknown name."""
    gpus: list[Gpu] = []
    for name in names:
        matches = [gpu for board in boards for gpu in _matching(board, name)]
        if len(matches) != 1 or matches[0] in gpus:
            break
        gpus += matches
    return gpus


def _matching(board: Board, name: str) -> list[Gpu]:
    """The board's devices that a number or the start of a UUID names.

    The name of a GPU that has slices stands for its first slice.
    """
    whole = board.whole
    if name == str(whole.number) or (name.startswith("GPU-") and whole.uuid.startswith(name)):
        return board.devices[:1]
    return [gpu for gpu in board.slices if name.startswith("MIG-") and gpu.uuid.startswith(name)]


def _ask_nvml() -> list[Board]:
    return [
        Board(Gpu(**board["whole"]), [Gpu(**each) for each in board["slices"]])
        for board in _listed_by("nvml_devices.py", "NVML")
    ]


def _ask_cuda() -> list[Gpu]:
    return [Gpu(**device) for device in _listed_by("cuda_driver.py", "CUDA", "-I", "-S")]


def _listed_by(script: str, library: str, *flags: str) -> list[dict[str, Any]]:
    """Raises `ServerError`, with a clause, if the script lists no device."""
    command = [sys.executable, *flags, str(Path(__file__).with_name(script))]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired as error:
        raise ServerError(f"{library} does not answer") from error
    if done.returncode:
        raise ServerError(done.stderr.strip().rpartition("\n")[2] or f"{library} does not start")
    if not (devices := json.loads(done.stdout)):
        raise ServerError(f"{library} finds no GPU")
    return list(devices)
