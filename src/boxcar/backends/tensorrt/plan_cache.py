"""TensorRT plans that were built and checked before."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from boxcar.backends.gpus import Gpu
from boxcar.core.cache import locked
from boxcar.core.files import replacing, sha256_of, write_atomically

FORMAT_VERSION = 1


def plan_key(graph: Path, precision: str, max_batch: int, gpu: Gpu, tensorrt: str) -> str:
    """The graph holds the weights and the input size. Equal GPUs share their plans."""
    parts = (FORMAT_VERSION, sha256_of(graph), precision, max_batch, gpu.name, tensorrt)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def cached_plan(
    folder: Path, key: str, make: Callable[[Path], None], is_usable: Callable[[Path], bool]
) -> Path:
    """The plan for `key`. `make` writes and checks one, where none is whole and usable."""
    plan, receipt = folder / f"{key}.plan", folder / f"{key}.json"
    with locked(folder):  # replicas that share the volume build it once
        whole = False
        with suppress(OSError, ValueError):
            whole = json.loads(receipt.read_bytes()) == _receipt_for(plan)
        if not (whole and is_usable(plan)):
            with replacing(plan) as partial:
                make(partial)
            write_atomically(receipt, json.dumps(_receipt_for(plan)))
    return plan


def _receipt_for(plan: Path) -> dict[str, object]:
    return {"format_version": FORMAT_VERSION, "sha256": sha256_of(plan)}
