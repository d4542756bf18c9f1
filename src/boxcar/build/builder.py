"""The build, from a model file to a version in a repository."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from boxcar.backends.backend import Backend, CpuBackend
from boxcar.backends.registry import BACKENDS
from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.build import serving_settings as serving
from boxcar.build.calibration import Calibration
from boxcar.build.choice import backends_allowed, choose_device
from boxcar.build.cpu_trials import CpuTrials
from boxcar.build.examination import examine
from boxcar.build.labels import NO_SOURCE
from boxcar.build.overriding import overrides_of
from boxcar.build.precision import check_bf16, choose_precision, has_bf16, in_int8
from boxcar.build.samples import Samples
from boxcar.build.settings import BuildSettings
from boxcar.build.sources import resolve_model
from boxcar.build.tuning import fit_batching, fix_batch_at_one
from boxcar.compiler.network import precision_of
from boxcar.compiler.rewrite import Rewritten
from boxcar.compiler.verify import verified_rewrite
from boxcar.core.cache import cache_entry
from boxcar.core.class_names import lost_names
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ModelError, UsageError
from boxcar.core.files import sha256_of
from boxcar.core.manifest import GRAPH_FILE, Device, Limits, Manifest, Precision
from boxcar.core.options import as_parameters
from boxcar.families.analysis import about
from boxcar.families.loaded import has_dets
from boxcar.families.overrides import Overrides
from boxcar.families.tail import MAX_CANDIDATES
from boxcar.graph.model_file import digest, json_beside, load_model, serialised
from boxcar.repository.history import Entry
from boxcar.repository.step_code import source_code, this_boxcar
from boxcar.repository.store import Repository

log = logging.getLogger(__name__)

_WORTHWHILE_SPEED_UP = 1.1
_RESULTS = ("family", "task", "backend", "device", "precision", "agreement", "built_by")
# A build depends on what these files hold, and not on where they are.
_FILE_SETTINGS = {"labels", "calibration", "anchors", "contract", "sample", "annotations"}


@dataclass(frozen=True)
class _Job:
    path: Path
    model: ir.Model
    settings: BuildSettings
    device: Device
    precision: Precision
    calibration: Calibration | None
    overrides: Overrides
    samples: Samples

    @cached_property
    def fingerprint(self) -> str:
        labels = Path(self.settings.labels or "").expanduser()
        parts = (
            digest(self.model),
            json_beside(self.path, "config.json"),
            json_beside(self.path, "preprocessor_config.json"),
            json_beside(self.path, "pipeline.json") if has_dets(self.model) else {},
            self.overrides,
            self.samples.digest(),
            labels.read_bytes() if labels.is_file() else self.settings.labels,
            self.calibration and list(self.calibration.files),
            self.settings.model_dump(exclude={*_FILE_SETTINGS, "reset", "exporter_python"}),
            self.device,
            backends_allowed(self.settings, self.device)[0].label,
            usable_cores(),
        )
        return hashlib.sha256(repr(parts).encode() + source_code()).hexdigest()


def build_into(
    repository: Repository | None,
    model: str | os.PathLike[str] | None,
    settings: BuildSettings,
    stage: bool = False,
) -> Repository:
    """Builds the model, unless that very build is there already.

    With no repository, it uses the cache.
    """
    device = choose_device(settings)
    precision = choose_precision(settings, device)
    folder = settings.calibration
    calibration = None if folder is None else Calibration.found_in(folder)
    overrides, samples = overrides_of(settings, device), Samples.of(settings)
    if repository:
        repository.check_free(settings.name)
        if stage:
            repository.check_can_stage(settings.name)
    live = _live_version(repository, settings.name)
    kept = {} if live is None or settings.reset else _kept_settings(live, settings, device)
    settings = settings.updated(**kept)
    path = resolve_model(model, settings.exporter_python)
    with about(path):
        export = load_model(path)
        job = _Job(path, export, settings, device, precision, calibration, overrides, samples)
        fingerprint = job.fingerprint
    repository = repository or Repository(cache_entry("repositories", fingerprint))
    if version := repository.holding(settings.name, fingerprint, stage):
        log.info("%s is already built with these settings.", path.name)
        repository.offer_again(settings.name, version)
        return repository

    with tempfile.TemporaryDirectory(prefix="boxcar-build-") as scratch:
        graph = Path(scratch, GRAPH_FILE)
        if live and kept:
            said = serving.as_flags(kept)
            log.info(
                "Keeping these from version %d, unless you pass --reset: %s.", live.number, said
            )
        try:
            with about(path):
                manifest = _compile(job, graph)
        except UsageError as error:
            if str(error).startswith(tuple(f"{key} has the unknown class" for key in kept)):
                raise UsageError(
                    f"{error} It is kept from the live version. Give it anew, or pass --reset."
                ) from error
            raise
        if live:
            _report_changes(live, manifest, stage)
        repository.add(manifest, graph, _entry(model, job, manifest), stage)
    return repository


def _entry(model: str | os.PathLike[str] | None, job: _Job, manifest: Manifest) -> Entry:
    given = job.settings.model_dump(exclude={"name", "reset"}, exclude_defaults=True)
    results = {key: getattr(manifest, key) for key in _RESULTS} | {"classes": len(manifest.labels)}
    local = None if model is None else Path(model).expanduser().absolute()
    source = str(local if local and local.exists() else model or "the default model")
    return Entry(
        0,
        None,
        source,
        sha256_of(local if local and local.is_file() else job.path),
        as_parameters(given),
        results,
    )


class _Live(NamedTuple):
    number: int
    manifest: Manifest
    entry: Entry


def _live_version(repository: Repository | None, name: str) -> _Live | None:
    with suppress(ModelError):  # a build is how a damaged version gets replaced
        if repository and (number := repository.version_in_use(name)):
            entry = repository.history(name).entry(number)
            return _Live(number, repository.manifest(name, number), entry)
    return None


def _kept_settings(live: _Live, settings: BuildSettings, device: Device) -> dict[str, Any]:
    """The live version's chosen settings that this build's flags do not replace."""
    dropped = {*serving.given_in(settings), *(serving.BY_DEVICE * (device != live.manifest.device))}
    chosen = serving.chosen_for(live.manifest, live.entry)
    return {key: value for key, value in chosen.items() if key not in dropped}


def _report_changes(live: _Live, new: Manifest, stage: bool) -> None:
    if changes := serving.changes_between(live.manifest, new):
        log.info("Changed from version %d: %s.", live.number, changes)
    if lost := lost_names(live.manifest.labels, new.labels):
        log.warning(
            "This build lacks class names that version %d has: %s. Requests and streams that "
            "filter on them will fail. Build again with --labels%s.",
            live.number,
            lost,
            "" if stage else f", or run `boxcar rollback {new.name}`",
        )


def _compile(job: _Job, graph: Path) -> Manifest:
    """Writes the verified graph to `graph`, and returns what goes with it."""
    settings = job.settings
    examination = examine(job.path, job.model, settings, job.overrides, job.samples)
    analysis, labels = examination.analysis, examination.labels
    family = analysis.family
    defaults = serving.default_options(settings, labels.names, family.default_options())
    log.info(
        "Building %s, of the %s family, for the %s.", job.path.name, family.name, job.device.upper()
    )
    for line in examination.table():
        log.info("%s", line)
    examination.warn()
    if labels.source == NO_SOURCE:
        log.warning("It names no classes, so labels are ids. Pass --labels FILE or --labels coco.")

    rewritten = verified_rewrite(analysis)
    if not rewritten.batches:
        log.warning("A batch cannot be shown to equal its images, so the graph runs unbatched.")
    batching = fit_batching(settings, job.device, rewritten)
    if job.device == "gpu" and batching.max_batch == 1:
        fix_batch_at_one(rewritten.model)
    backend, model, agreement = _for_device(job, rewritten, defaults.confidence)
    graph.write_bytes(serialised(model))
    is_cut = job.device == "gpu" and rewritten.candidates == MAX_CANDIDATES
    manifest = Manifest(
        name=settings.name,
        family=family.name,
        task=family.task,
        fingerprint=job.fingerprint,
        backend=backend.name,
        device=job.device,
        trt_accelerator=backend.trt_accelerator,
        precision=_precision_built(job, model),
        whole_in_tensorrt=job.device == "gpu" and not tensorrt_obstacles(model),
        agreement=agreement,
        resize=rewritten.resize,
        candidates=rewritten.candidates,
        prototypes=rewritten.prototype_shape,
        candidate_limit=MAX_CANDIDATES if is_cut else None,
        columns=rewritten.columns,
        nms=family.nms,
        batching=batching,
        limits=Limits(),
        defaults=defaults,
        labels=labels.names,
        graph_sha256=sha256_of(graph),
        built_by=this_boxcar(),
    )
    return serving.with_settings(manifest, settings.updated(max_batch=batching.max_batch))


def _for_device(
    job: _Job, verified: Rewritten, confidence: float
) -> tuple[Backend, ir.Model, float | None]:
    """The backend, its graph, and how far a reduced precision agrees with float."""
    allowed = backends_allowed(job.settings, job.device)
    usual = allowed[0].for_graph(verified.model, job.precision)
    model, agreement = verified.model, None
    if job.precision == "int8" and job.calibration:
        quantised = in_int8(verified, job.calibration, confidence, job.device)
        model, agreement = quantised.model, quantised.agreement
    if not isinstance(usual, CpuBackend):
        return usual, model, agreement

    trials = CpuTrials(verified, confidence)
    full = trials.fastest(allowed if job.precision == "fp32" else BACKENDS)
    if job.precision == "fp32":
        if has_bf16() and job.settings.precision is None:
            log.info("This CPU has BF16. --precision bf16 may be faster, and moves boxes a little.")
        return full.backend, trials.with_optional_masks(full), None
    loaded = trials.reduced(usual, model, job.precision)
    reduced = loaded.runtime
    if job.precision == "bf16":
        agreement = check_bf16(verified, reduced, full.runtime, job.calibration, confidence)
    times = trials.race({"full": full.runtime, "reduced": reduced})
    gain = times["full"] / times["reduced"]
    level = logging.INFO if gain >= _WORTHWHILE_SPEED_UP else logging.WARNING
    log.log(level, "In %s it runs at %.2f times FP32's speed here.", job.precision.upper(), gain)
    return usual, trials.with_optional_masks(loaded, job.precision), agreement


def _precision_built(job: _Job, model: ir.Model) -> Precision:
    """The precision that really runs. An export may have its own, but a CPU runs FP16 as FP32."""
    own = precision_of(model)
    if own == "fp32" or (own == "fp16" and job.device == "cpu") or job.precision == "bf16":
        return job.precision
    return own
