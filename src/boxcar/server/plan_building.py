"""Building and checking the TensorRT plans that a repository holds for a bare Triton."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from boxcar.backends.backend import GpuBackend
from boxcar.backends.engines.engine import engine_folder
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.gpus.requirements import TURING, is_older
from boxcar.backends.gpus.survey import survey
from boxcar.backends.registry import backend_of
from boxcar.core.errors import ServerError
from boxcar.core.manifest import PLAN_FILE, Manifest
from boxcar.repository.configs import detector_configs
from boxcar.repository.plans import Plan, Plans, models_needing_plans
from boxcar.server.copies import Release
from boxcar.server.detector_check import detector_check
from boxcar.server.gpu import pick_gpus
from boxcar.server.installation import Installation

log = logging.getLogger(__name__)


def make_plans(
    manifest: Manifest, graph: Path, stages: Mapping[str, Path], kept: Plans, scratch: Path
) -> Plans:
    """A `PlanMaker` for this machine's GPU. Where it cannot build, it warns and returns `kept`."""
    if not (models := models_needing_plans(manifest)):
        return {}
    manifests = manifest.graphs()
    backend = backend_of(manifests[models[0]])
    assert isinstance(backend, GpuBackend)
    try:
        gpu = _gpu_for(backend)
        tensorrt = backend.libraries(gpu)
    except ServerError as error:
        if any(model not in kept for model in models):
            log.warning("No TensorRT plan can be built here. %s", error)
        return kept

    release = Release(manifest, 1, detector_configs(manifest, 1), scratch, 1)
    graphs = [graph, *(stages[key] for key in manifest.then_models)]
    sources = dict(zip(manifests, graphs, strict=True))
    plans = {
        m: plan for m, plan in kept.items() if (plan.gpu, plan.tensorrt) == (gpu.name, tensorrt)
    }
    for model in [model for model in models if model not in plans]:
        if old := kept.get(model):
            log.warning("Replacing the plan of %s for %s and %s.", model, old.gpu, old.tensorrt)
        copy = release.graph_of(model)
        copy.parent.mkdir()
        shutil.copyfile(sources[model], copy)
        check = detector_check(release, model, Installation.find(), [gpu])
        try:
            engine = backend.prepare(copy, manifests[model], gpu, check)
        except ServerError as error:
            raise ServerError(
                f"{error} To build without a plan, set CUDA_VISIBLE_DEVICES to nothing."
            ) from error
        plans[model] = Plan(
            engine_folder(copy, gpu) / PLAN_FILE, gpu.name, tensorrt, engine.precision
        )
    return plans


def _gpu_for(backend: GpuBackend) -> Gpu:
    """The GPU that a server would choose. Raises `ServerError` if no plan can be built on it."""
    found = survey()
    if not found.gpus:
        raise ServerError(f"It needs a GPU, but {found.problem}.")
    if reason := backend.missing():
        raise ServerError(reason)
    (gpu,) = pick_gpus(found, None)
    if is_older(gpu, TURING):
        raise ServerError(f"{gpu.name} has compute capability {gpu.capability}, and it needs 7.5.")
    return gpu
