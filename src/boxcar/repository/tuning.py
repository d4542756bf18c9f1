"""Defaults fitted to the device: where to run, on which runtime, and how wide."""

import logging
import math
import shutil
import statistics
import time
from pathlib import Path

from boxcar.core.arrays import Array
from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.errors import ModelError, UsageError
from boxcar.core.manifest import Backend, Batching, Device
from boxcar.repository.gpus import visible_gpus
from boxcar.repository.proof import agrees, canvas, tolerance_for
from boxcar.repository.rewrite import Rewritten
from boxcar.repository.settings import BuildSettings
from boxcar.repository.trial import one_line
from boxcar.steps.runtimes import Runtime, load_runtime

log = logging.getLogger(__name__)

_RACE_SECONDS = 1.0
_HEAVY_BYTES = 50e6


def choose_device(settings: BuildSettings) -> Device:
    needs: dict[str, Device] = {}
    if settings.device:
        needs[f"--device {settings.device}"] = settings.device
    if settings.backend in ("tensorrt", "openvino"):
        needs[f"--backend {settings.backend}"] = "gpu" if settings.backend == "tensorrt" else "cpu"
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
        # A second instance copies while the first computes; the cores all go to the Python steps.
        instances, max_batch = 2, 16
        preprocess, postprocess = cores * 3 // 4, math.ceil(cores / 4)
    else:
        instances = math.ceil(cores / CORES_PER_IMAGE)
        if cores > 1 and not _is_heavy(rewritten):
            instances = max(2, instances)  # one works while Triton hands the other its next batch
        max_batch = 4 * max(1, cores // (settings.instances or instances))
        preprocess, postprocess = math.ceil(cores / 3), math.ceil(cores / 8)
    # The CPU detector runs a batch's images apart, so only a GPU needs the graph to batch.
    unbatched = device == "gpu" and not rewritten.batches
    return Batching(
        max_batch=1 if unbatched else settings.max_batch or max_batch,
        max_queue_delay_ms=settings.max_queue_delay,
        max_queue=settings.max_queue,
        instances=settings.instances or instances,
        # At least two, so that one huge image does not hold up everyone's.
        preprocess_instances=min(max(2, preprocess), 32),
        postprocess_instances=min(postprocess, 8),
    )


def _is_heavy(rewritten: Rewritten) -> bool:
    return bool(rewritten.model.ByteSize() > _HEAVY_BYTES)


def choose_cpu_backend(asked: Backend | None, graph: Path, rewritten: Rewritten) -> Backend:
    """The faster runtime here, of those that give the proven graph's answers."""
    if asked == "onnxruntime":
        return asked
    # Two shapes, because real traffic changes shape, and that costs the runtimes differently.
    pictures = [canvas(rewritten.resize, size)[None] for size in ((640, 480), (480, 640))]
    threads = min(usable_cores(), CORES_PER_IMAGE) if _is_heavy(rewritten) else 1
    onnxruntime = load_runtime("onnxruntime", graph, threads)
    try:
        openvino = _checked_openvino(graph, threads, pictures[0], onnxruntime, rewritten)
    except ModelError as error:
        if asked:
            raise ModelError(f"{error} Use --backend onnxruntime.") from error
        log.info("Using onnxruntime: %s", error)
        return "onnxruntime"
    if asked:
        return asked

    times = _race({"onnxruntime": onnxruntime, "openvino": openvino}, pictures)
    fastest = min(times, key=lambda backend: times[backend])
    measured = ", ".join(f"{backend} {seconds * 1e3:.1f} ms" for backend, seconds in times.items())
    log.info("Using %s, the faster on this CPU (%s).", fastest, measured)
    return fastest


def _checked_openvino(
    graph: Path, threads: int, pixels: Array, reference: Runtime, rewritten: Rewritten
) -> Runtime:
    try:
        openvino = load_runtime("openvino", graph, threads)
        candidates = openvino(pixels)[0]
    except (ImportError, RuntimeError) as error:
        raise ModelError(f"OpenVINO cannot run the graph ({one_line(error)}).") from error
    if not agrees(candidates, reference(pixels)[0], tolerance_for(rewritten.model)):
        raise ModelError("OpenVINO does not give the graph's own answers.")
    return openvino


def _race(runtimes: dict[Backend, Runtime], pictures: list[Array]) -> dict[Backend, float]:
    """Median seconds an image. Turns alternate, so that a noisy moment hits both."""
    samples: dict[Backend, list[float]] = {backend: [] for backend in runtimes}
    deadline = time.monotonic() + _RACE_SECONDS
    while not all(samples.values()) or time.monotonic() < deadline:
        for backend, run in runtimes.items():
            started = time.perf_counter()
            for pixels in pictures:
                run(pixels)
            samples[backend].append((time.perf_counter() - started) / len(pictures))
    return {backend: statistics.median(times) for backend, times in samples.items()}
