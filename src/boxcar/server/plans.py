"""Giving a TensorRT detector a plan for the GPU at hand."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from boxcar.core.errors import ServerError
from boxcar.repository.cache import cache_directory
from boxcar.repository.gpus import Gpu
from boxcar.repository.half import in_half_precision
from boxcar.server.detector_check import check_detector
from boxcar.server.installation import Installation
from boxcar.server.mirror import Release
from boxcar.server.plan_cache import cached_plan, plan_key

log = logging.getLogger(__name__)

PLAN_FILE = "model.plan"


def provide_plan(release: Release, gpu: Gpu, installation: Installation) -> None:
    """Puts a checked plan beside the release's graph."""
    environment = {"CUDA_VISIBLE_DEVICES": gpu.uuid}
    max_batch, asked = release.manifest.batching.max_batch, release.manifest.precision
    link = release.graph.with_name(PLAN_FILE)

    def use(plan: Path) -> None:
        link.unlink(missing_ok=True)
        link.symlink_to(plan)

    def is_usable(plan: Path) -> bool:
        use(plan)
        try:
            check_detector(release, installation, environment)
        except ServerError as error:
            log.warning("The plan for %s cannot be used: %s.", release.name, str(error).rstrip("."))
            return False
        return True

    def make(plan: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="boxcar-plan-") as scratch:
            graphs = {asked.upper(): release.graph}
            if asked == "fp16":
                graphs = {"FP16": Path(scratch, "half.onnx"), "FP32": release.graph}
                onnx.save(in_half_precision(onnx.load(release.graph)), graphs["FP16"])
            reason = f"its {' and '.join(graphs)} plans fail the check."
            for precision, graph in graphs.items():
                log.info(
                    "Building an %s plan for %s. This takes minutes, once.", precision, release.name
                )
                try:
                    _run_builder(environment, str(graph), str(plan), str(max_batch))
                except ServerError as error:
                    reason = str(error)
                    log.warning("%s", reason)
                    continue
                if is_usable(plan):
                    return
        raise ServerError(f"Cannot serve {release.name}: {reason} Try --backend onnxruntime.")

    key = plan_key(release.graph, asked, max_batch, gpu, _run_builder(environment, "version"))
    plan = cached_plan(cache_directory("plans"), key, make, is_usable)
    link.unlink()
    shutil.copyfile(plan, link)  # a restart must not depend on the cache


def _run_builder(environment: dict[str, str], *arguments: str) -> str:
    """Returns the last line that it printed."""
    command = [sys.executable, "-m", "boxcar.server.tensorrt_build", *arguments]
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
