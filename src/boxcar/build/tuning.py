"""How many instances and how large a batch suit the device."""

import math

import onnx_ir as ir

from boxcar.build.settings import BuildSettings
from boxcar.compiler.rewrite import Rewritten
from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.manifest import Batching, Device

_HEAVY_BYTES = 50e6


def fit_batching(settings: BuildSettings, device: Device, rewritten: Rewritten) -> Batching:
    cores = usable_cores()
    if device == "gpu":
        instances, max_batch = 2, 16  # the second copies while the first computes
        # The steps' measured shares of an image's CPU time; the rest is Triton's own.
        preprocess, postprocess = math.ceil(cores * 0.7), math.ceil(cores * 0.1)
    else:
        instances = math.ceil(cores / CORES_PER_IMAGE)
        max_batch = 4 * max(1, cores // (settings.instances or instances))
        preprocess, postprocess = math.ceil(cores / 3), math.ceil(cores / 8)
    # The CPU detector runs a batch's images apart, so only a GPU needs the graph to batch.
    unbatched = device == "gpu" and not rewritten.batches
    return Batching(
        max_batch=1 if unbatched else settings.max_batch or max_batch,
        instances=settings.instances or instances,
        preprocess_instances=min(preprocess, 56),
        postprocess_instances=min(postprocess, 8),
    )


def fix_batch_at_one(model: ir.Model) -> None:
    for port in (model.graph.inputs[0], *model.graph.outputs):
        port.shape = ir.Shape([1, *(port.shape or ())[1:]])


def is_heavy(rewritten: Rewritten) -> bool:
    """Whether its weights are so large that one image should get several cores."""
    weights = (value.const_value for value in rewritten.model.graph.initializers.values())
    constants = (
        node.attributes.get_tensor("value")
        for node in rewritten.model.graph
        if node.op_type == "Constant"
    )
    size = sum(tensor.nbytes for tensor in (*weights, *constants) if tensor is not None)
    return size > _HEAVY_BYTES
