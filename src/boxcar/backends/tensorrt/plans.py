"""Building a TensorRT plan for one kind of GPU, or taking it from the cache."""

import logging
import tempfile
from functools import partial
from pathlib import Path

from boxcar.backends.child import ChildError, run_module
from boxcar.backends.engines.engine import HALF_GRAPH, Attempt, Check, Engine, engines_for
from boxcar.backends.engines.graphs import write_in_half
from boxcar.backends.engines.provide import provide_engine
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.gpus.requirements import TURING, is_older
from boxcar.compiler.network import precision_of
from boxcar.core.errors import ServerError
from boxcar.core.manifest import PLAN_FILE, Manifest
from boxcar.graph.model_file import read_built

log = logging.getLogger(__name__)

_BUILDER = "boxcar.backends.tensorrt.builder"


def provide_plan(graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> Engine:
    """Puts a checked plan beside the graph."""
    if is_older(gpu, TURING):
        raise ServerError(
            f"{gpu.name} has compute capability {gpu.capability}, and TensorRT needs 7.5 or more. "
            "Build with --backend onnxruntime --device gpu."
        )
    attempts = [
        Attempt(engine, partial(build_plan, graph, manifest.batching.max_batch, gpu, engine))
        for engine in engines_for("TensorRT", manifest.precision, precision_of(read_built(graph)))
    ]
    return provide_engine(graph, manifest, gpu, tensorrt_version(gpu), attempts, check)


def tensorrt_version(gpu: Gpu) -> str:
    try:
        return f"TensorRT {run_module(_BUILDER, ['version'], gpu.environment)}"
    except ChildError as error:
        raise ServerError(f"TensorRT does not start: {error}") from error


def build_plan(graph: Path, max_batch: int, gpu: Gpu, engine: Engine, folder: Path) -> None:
    errors = []

    def show(line: str) -> None:
        if cause := line.partition("[E] ")[2]:
            errors.append(cause)
        else:
            log.info("TensorRT: %s", line)

    with tempfile.TemporaryDirectory(prefix="boxcar-plan-") as scratch:
        source = write_in_half(graph, Path(scratch, HALF_GRAPH)) if engine.half else graph
        try:
            run_module(_BUILDER, [source, folder / PLAN_FILE, max_batch], gpu.environment, show)
        except ChildError as error:
            # TensorRT's first error is the cause, and the rest follow from it.
            cause = errors[0][:600] if errors else str(error)
            raise ServerError(f"the builder fails ({cause.rstrip('.')})") from error
