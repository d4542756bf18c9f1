"""TensorRT's Python package."""

import importlib
import importlib.util
import sys
from typing import Any

# The bindings-only wheel, which uses the container's own libraries, has the second name.
_MODULES = ("tensorrt", "tensorrt_bindings")
GET_BINDINGS = "Install the tensorrt package of the same version as Triton's TensorRT."


def has_bindings() -> bool:
    return any(map(importlib.util.find_spec, _MODULES))


def import_tensorrt() -> Any:
    """Imports TensorRT, or ends the process. Only the builder's own process calls this."""
    for name in _MODULES:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            failure = error
    sys.exit(f"{failure}. {GET_BINDINGS}")


def profile_batches(max_batch: int) -> tuple[int, int, int]:
    """An engine's batch sizes: the smallest, the one that it is tuned for, and the largest."""
    return 1, max(1, max_batch // 2), max_batch
