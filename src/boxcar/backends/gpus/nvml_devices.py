"""Prints the GPUs that NVML lists, each with its MIG slices, as JSON.

It runs as a script, so that it can be killed if the driver hangs. NVML ignores
`CUDA_VISIBLE_DEVICES`. The reason for a failure goes to stderr.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import pynvml


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Returns None if the query fails, as many do on a Jetson, a MIG slice or in a container."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _described(device: object, number: int, board: object) -> dict[str, Any]:
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, device)
    capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, board)
    return {
        "number": number,
        "uuid": _optional(pynvml.nvmlDeviceGetUUID, device) or "",
        "name": _optional(pynvml.nvmlDeviceGetName, device) or "",
        "driver": _optional(pynvml.nvmlSystemGetDriverVersion) or "",
        "free_mib": memory and memory.free // 2**20,
        "total_mib": memory and memory.total // 2**20,
        "celsius": _optional(pynvml.nvmlDeviceGetTemperature, board, pynvml.NVML_TEMPERATURE_GPU),
        "capability": capability and "{}.{}".format(*capability),
    }


def _board(number: int) -> dict[str, Any]:
    board = pynvml.nvmlDeviceGetHandleByIndex(number)
    places = range(_optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, board) or 0)
    slices = (_optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, board, at) for at in places)
    return {
        "whole": _described(board, number, board),
        "slices": [_described(each, number, board) for each in slices if each],
    }


def main() -> None:
    try:
        pynvml.nvmlInit()
        print(json.dumps([_board(number) for number in range(pynvml.nvmlDeviceGetCount())]))
    except pynvml.NVMLError_LibraryNotFound:
        sys.exit("NVIDIA's management library is not installed")
    except pynvml.NVMLError as error:
        sys.exit(f"NVML fails ({error})")


if __name__ == "__main__":
    main()
