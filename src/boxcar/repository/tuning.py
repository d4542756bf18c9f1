"""Defaults fitted to the device: where to run, and how wide."""

import math
import shutil

from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.errors import UsageError
from boxcar.core.manifest import Batching, Device
from boxcar.repository.gpus import visible_gpus
from boxcar.repository.rewrite import Rewritten
from boxcar.repository.settings import BuildSettings

_HEAVY_BYTES = 50e6


def choose_device(settings: BuildSettings) -> Device:
    needs: dict[str, Device] = {}
    if settings.device:
        needs[f"--device {settings.device}"] = settings.device
    if settings.backend in ("tensorrt", "openvino"):
        needs[f"--backend {settings.backend}"] = "gpu" if settings.backend == "tensorrt" else "cpu"
    if settings.precision in ("fp16", "bf16"):
        needs[f"--precision {settings.precision}"] = (
            "gpu" if settings.precision == "fp16" else "cpu"
        )
    if settings.trt_accelerator:
        if settings.backend != "onnxruntime":
            raise UsageError("--trt-accelerator goes with --backend onnxruntime.")
        needs["--trt-accelerator"] = "gpu"
    if len(set(needs.values())) > 1:
        raise UsageError(f"{' and '.join(needs)} ask for different devices. Leave one out.")
    if needs:
        return next(iter(needs.values()))
    # The embedded server has no GPU backends.
    return "gpu" if shutil.which("tritonserver") and visible_gpus() else "cpu"


def fit_batching(settings: BuildSettings, device: Device, rewritten: Rewritten) -> Batching:
    cores = usable_cores()
    if device == "gpu":
        instances, max_batch = 2, 16  # the second copies while the first computes
        # The steps' measured shares of an image's CPU time; the rest is Triton's own.
        preprocess, postprocess = math.ceil(cores * 0.7), math.ceil(cores * 0.1)
    else:
        instances = math.ceil(cores / CORES_PER_IMAGE)
        if cores > 1 and not is_heavy(rewritten):
            instances = max(2, instances)  # one works while Triton hands the other its next batch
        max_batch = 4 * max(1, cores // (settings.instances or instances))
        preprocess, postprocess = math.ceil(cores / 3), math.ceil(cores / 8)
    # The CPU detector runs a batch's images apart, so only a GPU needs the graph to batch.
    unbatched = device == "gpu" and not rewritten.batches
    return Batching(
        max_batch=1 if unbatched else settings.max_batch or max_batch,
        max_queue_delay_ms=settings.max_queue_delay,
        max_queue=settings.max_queue,
        max_queue_bytes=settings.max_queue_bytes,
        instances=settings.instances or instances,
        # At least two, so that one huge image does not hold up everyone's.
        preprocess_instances=min(max(2, preprocess), 56),
        postprocess_instances=min(postprocess, 8),
    )


def is_heavy(rewritten: Rewritten) -> bool:
    return bool(rewritten.model.ByteSize() > _HEAVY_BYTES)
