"""The settings of ONNX Runtime's GPU providers, which are the same in a step and in Triton."""

from boxcar.backends.tensorrt.bindings import profile_batches
from boxcar.core.contract import PIXELS
from boxcar.core.manifest import Manifest

WITH_TENSORRT = "ONNX Runtime's TensorRT provider"
WITH_CUDA = "ONNX Runtime's CUDA provider"


def tensorrt_profile(manifest: Manifest) -> dict[str, str]:
    """The provider's options for the range of batch sizes.

    Without a profile, a new batch size rebuilds the engine during a request. The provider refuses
    one for a graph that it has to cut into parts. There, the warm-up runs every batch size before
    any request comes.
    """
    resize, max_batch = manifest.resize, manifest.batching.max_batch
    if max_batch == 1 or not manifest.whole_in_tensorrt:
        return {}
    return {
        f"trt_profile_{bound}_shapes": f"{PIXELS}:{batch}x{resize.height}x{resize.width}x3"
        for bound, batch in zip(("min", "opt", "max"), profile_batches(max_batch), strict=True)
    }
