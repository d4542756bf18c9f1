"""The devices that `nvidia-smi` lists. It takes no notice of `CUDA_VISIBLE_DEVICES`."""

import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from boxcar.backends.gpus.gpu import Gpu
from boxcar.core.errors import ServerError

_QUERY = "index,uuid,name,driver_version,memory.free,memory.total,temperature.gpu"
_TIMEOUT_SECONDS = 30
_BOARD_LINE = re.compile(r"GPU (\d+):")
_SLICE_LINE = re.compile(r"\s+MIG (\S*?(\d+)gb\S*)\s+Device\s+\d+: \(UUID: (MIG-[^)]+)\)")


class Board(NamedTuple):
    whole: Gpu
    slices: list[Gpu]

    @property
    def devices(self) -> list[Gpu]:
        """A GPU that is cut into MIG slices cannot be used whole."""
        return self.slices or [self.whole]


def list_boards() -> list[Board]:
    """Raises `ServerError`, with a clause, where `nvidia-smi` gives no list."""
    table = _run(f"--query-gpu={_QUERY}", "--format=csv,noheader,nounits")
    boards = {gpu.number: Board(gpu, []) for gpu in parse_table(table)}
    if not boards:
        raise ServerError("nvidia-smi lists no GPU")
    board, listing = None, ""
    with suppress(ServerError):  # a GPU that cannot be listed has no slices to use
        listing = _run("-L")
    for line in listing.splitlines():
        if found := _BOARD_LINE.match(line):
            board = boards.get(int(found[1]))
        elif board and (found := _SLICE_LINE.match(line)):
            profile, gigabytes, uuid = found.groups()
            name, mib = f"{board.whole.name} MIG {profile}", int(gigabytes) * 1024
            board.slices.append(
                board.whole._replace(uuid=uuid, name=name, free_mib=None, total_mib=mib)
            )
    return list(boards.values())


def parse_table(table: str) -> list[Gpu]:
    gpus = []
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) == len(Gpu._fields) and cells[0].isdigit():
            uuid, name, driver = ("" if "N/A" in cell else cell for cell in cells[1:4])
            free, total, celsius = (int(cell) if cell.isdigit() else None for cell in cells[4:])
            gpus.append(Gpu(int(cells[0]), uuid, name, driver, free, total, celsius))
    return gpus


def _run(*arguments: str) -> str:
    command = ["nvidia-smi", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    except FileNotFoundError as error:
        raise ServerError("nvidia-smi is not installed") from error
    except (OSError, subprocess.SubprocessError) as error:
        raise ServerError(f"nvidia-smi does not run ({error})") from error
    if done.returncode:
        said = " ".join((done.stdout + done.stderr).split())[:300].rstrip(".")
        raise ServerError(f"nvidia-smi fails ({said or f'exit status {done.returncode}'})")
    return done.stdout
