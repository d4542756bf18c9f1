"""Which GPUs this process may use, or why there are none."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from boxcar.backends.gpus.gpu import VISIBLE_DEVICES, Gpu
from boxcar.backends.gpus.nvidia_smi import Board, list_boards
from boxcar.core.errors import ServerError, quoted


class Survey(NamedTuple):
    gpus: list[Gpu]
    problem: str | None = None
    """A clause that says why there are none."""


def visible_gpus() -> list[Gpu]:
    return survey().gpus


def survey() -> Survey:
    try:
        boards = list_boards()
    except ServerError as error:
        try:
            return Survey(_ask_cuda())  # a Jetson may have no nvidia-smi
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
    """CUDA counts the fastest first, and `nvidia-smi` goes by the bus."""
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return by_bus or len({board.whole.name for board in boards}) == 1


def _named(boards: list[Board], names: list[str]) -> list[Gpu]:
    """As CUDA reads the list: it ends at the first name that is not one device's."""
    gpus: list[Gpu] = []
    for name in names:
        matches = [gpu for board in boards for gpu in _matching(board, name)]
        if len(matches) != 1 or matches[0] in gpus:
            break
        gpus += matches
    return gpus


def _matching(board: Board, name: str) -> list[Gpu]:
    """A UUID may be cut short. A sliced GPU's own name stands for its first slice."""
    whole = board.whole
    if name == str(whole.number) or (name.startswith("GPU-") and whole.uuid.startswith(name)):
        return board.devices[:1]
    return [gpu for gpu in board.slices if name.startswith("MIG-") and gpu.uuid.startswith(name)]


def _ask_cuda() -> list[Gpu]:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cuda_driver.py"))]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired as error:
        raise ServerError("CUDA does not answer") from error
    if done.returncode:
        raise ServerError(done.stderr.strip().rpartition("\n")[2] or "CUDA does not start")
    if not (devices := json.loads(done.stdout)):
        raise ServerError("CUDA finds no GPU")
    return [Gpu(**device) for device in devices]
