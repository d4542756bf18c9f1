"""Giving a TensorRT detector a plan for the GPU at hand."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from boxcar.backends.backend import Check
from boxcar.backends.gpus import Gpu
from boxcar.backends.tensorrt.plan_cache import cached_plan, plan_key
from boxcar.compiler.passes.half_precision import HalfPrecision
from boxcar.core.cache import cache_directory
from boxcar.core.errors import ServerError
from boxcar.core.manifest import Manifest
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.tidy import tidy

log = logging.getLogger(__name__)

PLAN_FILE = "model.plan"


def provide_plan(graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> None:
    """Puts a checked plan beside the graph."""
    environment = gpu.environment
    max_batch, asked = manifest.batching.max_batch, manifest.precision
    link = graph.with_name(PLAN_FILE)

    def use(plan: Path) -> None:
        link.unlink(missing_ok=True)
        link.symlink_to(plan)

    def is_usable(plan: Path) -> bool:
        use(plan)
        try:
            check()
        except ServerError as error:
            log.warning(
                "The plan for %s cannot be used: %s.", manifest.name, str(error).rstrip(".")
            )
            return False
        return True

    def make(plan: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="boxcar-plan-") as scratch:
            graphs = {asked.upper(): graph}
            if asked == "fp16":
                graphs = {"FP16": Path(scratch, "half.onnx"), "FP32": graph}
                half = HalfPrecision()(read_built(graph)).model
                graphs["FP16"].write_bytes(serialised(tidy(half)))
            reason = f"its {' and '.join(graphs)} plans fail the check."
            for precision, source in graphs.items():
                log.info(
                    "Building an %s plan for %s. This takes minutes, once.",
                    precision,
                    manifest.name,
                )
                try:
                    _run_builder(environment, str(source), str(plan), str(max_batch))
                except ServerError as error:
                    reason = str(error)
                    log.warning("%s", reason)
                    continue
                if is_usable(plan):
                    return
        raise ServerError(f"Cannot serve {manifest.name}: {reason} Try --backend onnxruntime.")

    key = plan_key(graph, asked, max_batch, gpu, _run_builder(environment, "version"))
    plan = cached_plan(cache_directory("plans"), key, make, is_usable)
    link.unlink()
    shutil.copyfile(plan, link)  # a restart must not depend on the cache


def _run_builder(environment: dict[str, str], *arguments: str) -> str:
    """Returns the last line that it printed."""
    command = [sys.executable, "-m", "boxcar.backends.tensorrt.builder", *arguments]
    line = ""
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        ) as builder,
    ):
        try:
            for line in builder.stdout or ():
                log.log(
                    logging.INFO if len(arguments) > 1 else logging.DEBUG,
                    "TensorRT: %s",
                    line.strip(),
                )
        except BaseException:
            builder.kill()
            raise
        if builder.wait():
            errors.seek(0)
            last = errors.read().strip().rpartition("\n")[2]
            raise ServerError(
                f"TensorRT failed: {last[:600] or f'exit status {builder.returncode}.'}"
            )
    return line.strip()
