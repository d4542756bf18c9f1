"""What the installed CUDA libraries need of a GPU and its driver."""

import os
import re
from collections.abc import Callable
from importlib.metadata import distributions

from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.native_triton import native_triton

TURING = (7, 5)
_PASCAL = (6, 0)
_DRIVERS = {12: 525, 13: 580}  # the oldest for each major release of CUDA
_CUDNN, _CUDNN_FOR_TURING = "nvidia-cudnn-cu12", (9, 11)


def is_older(gpu: Gpu, capability: tuple[int, int]) -> bool:
    return gpu.capability is not None and _numbers(gpu.capability) < capability


def shortfall(gpu: Gpu, offered_cuda: Callable[[], int]) -> str | None:
    """Why this GPU cannot be used here, and what would help, as a clause. None if it can be.

    `offered_cuda` gives the major release of CUDA that the loaded driver supports. NVIDIA's image
    can raise that above the host's, on GPUs for data centres.
    """
    # NVIDIA's images set this variable. The `gpu` extra has CUDA 12.
    cuda = ((native_triton() and _numbers(os.environ.get("CUDA_VERSION", ""))) or (12,))[0]
    user = "this image's CUDA" if native_triton() else "CUDA"
    too_old = f"GPU {gpu.number} ({gpu.name}) has compute capability {gpu.capability}, and"
    if is_older(gpu, _PASCAL):
        return f"{too_old} Triton needs 6.0 or more"
    if cuda > 12 and is_older(gpu, TURING):
        older = "Build the image with TRITON_TAG=24.10, and pass --backend onnxruntime"
        return f"{too_old} {user} {cuda} needs 7.5 or more. {older}"
    cudnn = next((each.version for each in distributions(name=_CUDNN)), "")
    if not native_triton() and is_older(gpu, TURING) and _numbers(cudnn) >= _CUDNN_FOR_TURING:
        return f"{too_old} cuDNN {cudnn} needs 7.5 or more. Run: pip install '{_CUDNN}<9.11'"
    needed, driver = _DRIVERS.get(cuda, 0), re.match(r"[0-9]{3}(?=\.)", gpu.driver)
    if driver and int(driver[0]) < needed and offered_cuda() < cuda:
        older = ", or build the image with TRITON_TAG=24.10" * (cuda > 12)
        return f"the driver is {gpu.driver}, and {user} {cuda} needs {needed}. Upgrade it{older}"
    return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", version)))
