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
    """For the builder's own process, which it ends if there is none."""
    for name in _MODULES:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            failure = error
    sys.exit(f"{failure}. {GET_BINDINGS}")
