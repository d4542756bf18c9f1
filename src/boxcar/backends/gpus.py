"""The NVIDIA GPUs that this process may use."""

import os
import subprocess
from typing import NamedTuple

_QUERY = "index,uuid,name,driver_version,memory.free,memory.total,temperature.gpu"


class Gpu(NamedTuple):
    number: int
    uuid: str
    name: str
    driver: str
    free_mib: int
    total_mib: int
    celsius: int

    @property
    def environment(self) -> dict[str, str]:
        """Makes a process see this GPU alone."""
        return {"CUDA_VISIBLE_DEVICES": self.uuid}


def visible_gpus() -> list[Gpu]:
    command = ["nvidia-smi", f"--query-gpu={_QUERY}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return parse_gpus(listing.stdout, os.environ.get("CUDA_VISIBLE_DEVICES"))


def parse_gpus(listing: str, visible: str | None) -> list[Gpu]:
    gpus = []
    for line in listing.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) == len(Gpu._fields) and cells[0].isdigit():
            # Boards that share the system's memory report [N/A].
            free, total, celsius = (int(cell) if cell.isdigit() else 0 for cell in cells[4:])
            gpus.append(Gpu(int(cells[0]), cells[1], cells[2], cells[3], free, total, celsius))
    if visible is None:
        return gpus
    wanted = [name.strip() for name in visible.split(",")]
    uuids = tuple(name for name in wanted if name.startswith("GPU-"))
    return [gpu for gpu in gpus if str(gpu.number) in wanted or gpu.uuid.startswith(uuids)]
