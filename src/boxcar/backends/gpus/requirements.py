"""What the installed CUDA libraries need of a GPU and its driver."""

import os
import re
from collections.abc import Callable
from importlib.metadata import distributions

from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.native_triton import native_triton

TURING = (7, 5)
_PASCAL = (6, 0)
_MIN_DRIVERS = {12: 525, 13: 580}  # for each major release of CUDA
_CUDA_OF_THE_EXTRA = 12
_CUDNN = "nvidia-cudnn-cu12"
_FIRST_CUDNN_NEEDING_TURING = (9, 11)


def is_older(gpu: Gpu, capability: tuple[int, int]) -> bool:
    return gpu.capability is not None and _numbers(gpu.capability) < capability


def why_too_old(gpu: Gpu, driver_cuda: Callable[[], int]) -> str | None:
    """Why this GPU cannot be used here, and what would help, as a clause. None if it can be.

    `driver_cuda` gives the major release of CUDA that the loaded driver supports. NVIDIA's image
    can raise that above the host's, on GPUs for data centres.
    """
    cuda = _installed_cuda()
    user = "this image's CUDA" if native_triton() else "CUDA"
    too_old = f"GPU {gpu.number} ({gpu.name}) has compute capability {gpu.capability}, and"
    if is_older(gpu, _PASCAL):
        return f"{too_old} Triton needs 6.0 or more"
    if cuda > 12 and is_older(gpu, TURING):
        older = "Build the image with TRITON_TAG=24.10, and pass --backend onnxruntime"
        return f"{too_old} {user} {cuda} needs 7.5 or more. {older}"
    cudnn = next((each.version for each in distributions(name=_CUDNN)), "")
    needs_turing = not native_triton() and _numbers(cudnn) >= _FIRST_CUDNN_NEEDING_TURING
    if needs_turing and is_older(gpu, TURING):
        return f"{too_old} cuDNN {cudnn} needs 7.5 or more. Run: pip install '{_CUDNN}<9.11'"
    needed, driver = _MIN_DRIVERS.get(cuda, 0), re.match(r"[0-9]{3}(?=\.)", gpu.driver)
    if driver and int(driver[0]) < needed and driver_cuda() < cuda:
        older = ", or build the image with TRITON_TAG=24.10" if cuda > 12 else ""
        return f"the driver is {gpu.driver}, and {user} {cuda} needs {needed}. Upgrade it{older}"
    return None


def _installed_cuda() -> int:
    """The major release of the CUDA libraries that would run the detector."""
    of_the_image = _numbers(os.environ.get("CUDA_VERSION", ""))  # NVIDIA's images set it
    return of_the_image[0] if of_the_image and native_triton() else _CUDA_OF_THE_EXTRA


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", version)))
