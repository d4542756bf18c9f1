"""One device that CUDA can run on: a whole GPU, or a MIG slice of one."""

from collections.abc import Iterable
from typing import NamedTuple

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
# Triton takes a context and a memory pool on every GPU that it sees, used or not.
NO_GPU = {VISIBLE_DEVICES: ""}


class Gpu(NamedTuple):
    """A GPU or a MIG slice. A figure is None if the device does not report it, as on a Jetson."""

    number: int
    """Its index in `nvidia-smi`. The slices of a GPU share that GPU's number."""
    uuid: str
    name: str
    driver: str
    free_mib: int | None = None
    total_mib: int | None = None
    celsius: int | None = None
    capability: str | None = None
    """Its compute capability, such as 8.9."""

    @property
    def kind(self) -> str:
        """GPUs of one kind share an engine, as Triton picks a file by compute capability alone."""
        return self.capability or "any"

    @property
    def is_slice(self) -> bool:
        return self.uuid.startswith("MIG-")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make a process see only this GPU."""
        return visible_only([self])

    @property
    def used_mib(self) -> int | None:
        if self.free_mib is None or self.total_mib is None:
            return None
        return self.total_mib - self.free_mib

    def __str__(self) -> str:
        if self.free_mib is not None and self.total_mib:
            return f"{self.name}, with {self.free_mib} of {self.total_mib} MiB free"
        return f"{self.name}, with {self.total_mib} MiB" if self.total_mib else self.name


def visible_only(gpus: Iterable[Gpu]) -> dict[str, str]:
    """The variables that make a process see only these GPUs, numbered from 0 in this order."""
    return {VISIBLE_DEVICES: ",".join(map(_cuda_name, gpus))}


def _cuda_name(gpu: Gpu) -> str:
    """Its UUID, or else its number. A Jetson has no UUID that CUDA accepts."""
    return gpu.uuid if gpu.uuid.startswith(("GPU-", "MIG-")) else str(gpu.number)
