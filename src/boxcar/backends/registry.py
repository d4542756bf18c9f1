"""The backends that boxcar knows."""

from boxcar.backends.backend import Backend
from boxcar.backends.onnxruntime.cpu import OnnxRuntimeOnCpu
from boxcar.backends.onnxruntime.gpu_step import OnnxRuntimeInGpuStep
from boxcar.backends.onnxruntime.triton import OnnxRuntimeOnGpu, OnnxRuntimeWithTensorRt
from boxcar.backends.openvino import OpenVinoOnCpu
from boxcar.backends.tensorrt.backend import TensorRt
from boxcar.core.errors import ModelError
from boxcar.core.manifest import Manifest

# Graphs are verified on this backend, and the others must give the same answers.
REFERENCE = OnnxRuntimeOnCpu()

# A device's first backend is its default.
BACKENDS: tuple[Backend, ...] = (
    TensorRt(),
    OnnxRuntimeOnGpu(),
    OpenVinoOnCpu(),
    REFERENCE,
    OnnxRuntimeWithTensorRt(),
    OnnxRuntimeInGpuStep(),
)
BACKEND_NAMES = tuple(dict.fromkeys(backend.name for backend in BACKENDS))


def backend_of(manifest: Manifest) -> Backend:
    built_for = (manifest.backend, manifest.device, manifest.trt_accelerator)
    for backend in BACKENDS:
        if (backend.name, backend.device, backend.trt_accelerator) == built_for:
            return backend
    raise ModelError(
        f"{manifest.name} was built for {manifest.backend} on a {manifest.device.upper()}, which "
        "this boxcar does not have. Upgrade boxcar, or run `boxcar build` again."
    )
