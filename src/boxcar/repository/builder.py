"""The build, from a model file to a version in a repository."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from boxcar.core.cores import usable_cores
from boxcar.core.errors import RequestError, UsageError
from boxcar.core.manifest import GRAPH_FILE, Device, Limits, Manifest
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters
from boxcar.repository import tuning
from boxcar.repository.analysis import about, analyse
from boxcar.repository.cache import cache_directory
from boxcar.repository.labels import NO_SOURCE, labels_for
from boxcar.repository.model_file import digest, json_beside, load_model, serialised
from boxcar.repository.proof import proven_rewrite
from boxcar.repository.settings import BuildSettings
from boxcar.repository.sources import resolve_model
from boxcar.repository.step_code import source_code
from boxcar.repository.store import Repository

log = logging.getLogger(__name__)

_KEPT_UNUSED_SECONDS = 14 * 24 * 3600


@dataclass(frozen=True)
class _Job:
    path: Path
    model: onnx.ModelProto
    settings: BuildSettings
    device: Device
    fingerprint: str


def build_into(
    repository: Repository | None, model: str | os.PathLike[str] | None, settings: BuildSettings
) -> Repository:
    """Builds unless that very build is there already. With no repository, uses the cache."""
    device = tuning.choose_device(settings)
    if repository:
        repository.check_free(settings.name)
    path = resolve_model(model)
    with about(path):
        loaded = load_model(path)
        job = _Job(path, loaded, settings, device, _fingerprint(path, loaded, settings, device))
    repository = repository or _cached_repository(job.fingerprint)
    if repository.holds(settings.name, job.fingerprint):
        log.info("%s is already built with these settings.", path.name)
        return repository

    with tempfile.TemporaryDirectory(prefix="boxcar-build-") as scratch:
        graph = Path(scratch, GRAPH_FILE)
        with about(path):
            manifest = _compile(job, graph)
        repository.add(manifest, graph)
    return repository


def _compile(job: _Job, graph: Path) -> Manifest:
    """Writes the proven graph to `graph`, and returns what goes with it."""
    settings, on_gpu = job.settings, job.device == "gpu"
    analysis = analyse(job.path, job.model, settings, on_gpu)
    family = analysis.family
    labels = labels_for(family, settings.labels)
    defaults = _default_options(settings, labels.names, Options(confidence=family.confidence))
    log.info(
        "Building %s, of the %s family, for the %s.", job.path.name, family.name, job.device.upper()
    )
    if labels.source == NO_SOURCE:
        log.warning("It names no classes, so labels are ids. Pass --labels FILE or --labels coco.")

    rewritten = proven_rewrite(analysis)
    if not rewritten.batches:
        log.warning("A batch cannot be proven to equal its images, so the graph runs unbatched.")
    batching = tuning.fit_batching(settings, job.device, rewritten)
    if on_gpu and batching.max_batch == 1:
        for port in (rewritten.model.graph.input[0], rewritten.model.graph.output[0]):
            port.type.tensor_type.shape.dim[0].dim_value = 1
    graph.write_bytes(serialised(rewritten.model))
    if on_gpu:
        backend = settings.backend or "tensorrt"
    else:
        backend = tuning.choose_cpu_backend(settings.backend, graph, rewritten)
    return Manifest(
        name=settings.name,
        family=family.name,
        fingerprint=job.fingerprint,
        backend=backend,
        device=job.device,
        trt_accelerator=settings.trt_accelerator,
        resize=rewritten.resize,
        candidates=rewritten.candidates,
        nms=family.nms,
        batching=batching,
        limits=Limits(settings.max_image_bytes, settings.max_pixels),
        defaults=defaults,
        labels=labels.names,
    )


def _default_options(settings: BuildSettings, labels: tuple[str, ...], usual: Options) -> Options:
    given = as_parameters({name: getattr(settings, name) for name in OPTION_NAMES})
    try:
        return OptionReader(labels).read(given, usual)
    except RequestError as error:
        raise UsageError(str(error)) from error


def _fingerprint(
    path: Path, model: onnx.ModelProto, settings: BuildSettings, device: Device
) -> str:
    labels = Path(settings.labels or "").expanduser()
    parts = (
        digest(model),
        json_beside(path, "config.json"),
        json_beside(path, "preprocessor_config.json"),
        labels.read_bytes() if labels.is_file() else settings.labels,
        replace(settings, labels=None),
        device,
        usable_cores(),
    )
    return hashlib.sha256(repr(parts).encode() + source_code()).hexdigest()


def _cached_repository(fingerprint: str) -> Repository:
    cache = cache_directory("repositories")
    root = cache / fingerprint[:16]
    root.mkdir(exist_ok=True)
    root.touch()
    for other in cache.iterdir():
        if time.time() - other.stat().st_mtime > _KEPT_UNUSED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    return Repository(root)
