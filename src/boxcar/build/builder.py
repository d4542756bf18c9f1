"""The build, from a model or a pipeline to a version in a repository."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from boxcar.build import serving_settings as serving
from boxcar.build.api import BuildRequest
from boxcar.build.choice import choose_device
from boxcar.build.compiling import Job, compile_job
from boxcar.build.pipelines.errors import errors_in
from boxcar.build.pipelines.file import PipelineFile
from boxcar.build.pipelines.stages import pipeline_fingerprint, stage_jobs, with_stages
from boxcar.build.plan_maker import PlanMaker
from boxcar.build.settings import BuildSettings
from boxcar.build.whole_image import compile_for_whole_images
from boxcar.core.cache import cache_entry
from boxcar.core.class_names import lost_names
from boxcar.core.contract import TEXT_KEY
from boxcar.core.errors import ModelError, UsageError
from boxcar.core.files import sha256_of
from boxcar.core.manifest import GRAPH_FILE, Manifest
from boxcar.core.options import as_parameters
from boxcar.families.analysis import about
from boxcar.repository.history import Entry
from boxcar.repository.store import Repository

log = logging.getLogger(__name__)

_RESULTS = ("family", "task", "backend", "device", "precision", "agreement", "built_by")


def build_into(
    repository: Repository | None,
    request: BuildRequest,
    stage: bool = False,
    make_plans: PlanMaker | None = None,
) -> Repository:
    """Builds the model, unless that very build is there already.

    With no repository, it uses the cache. A server passes no `make_plans`, as it provides plans for
    its own GPUs.
    """
    model, file, settings = request.model, request.pipeline, request.settings
    if repository:
        repository.check_free(settings.name)
        if stage:
            repository.check_can_stage(settings.name)
    live = _live_version(repository, settings.name)
    kept = {} if live is None or settings.reset else _kept_settings(live, settings)
    with _errors_in(file):
        job = Job.of(file.model if file else model, settings.updated(**kept))
        if live and live.manifest.text_encoder_sha256 and not job.text_encoder:
            # As a trained detector's filter, the old phrases would hide its other classes.
            kept.pop("classes", None)
            job = Job.of(file.model if file else model, settings.updated(**kept))
    jobs = stage_jobs(file, job) if file else {}
    fingerprint = pipeline_fingerprint(job, file, jobs) if file else job.fingerprint
    repository = repository or Repository(cache_entry("repositories", fingerprint))
    if version := repository.holding(settings.name, fingerprint, stage):
        log.info("%s is already built with these settings.", (file or job).path.name)
        if make_plans:
            _update_plans(repository, settings.name, version, make_plans)
        repository.request_retry(settings.name, version)
        return repository

    with tempfile.TemporaryDirectory(prefix="boxcar-build-") as scratch:
        graph, graphs = Path(scratch, GRAPH_FILE), dict[str, Path]()
        if live and kept:
            flags = serving.as_flags(kept)
            log.info(
                "Keeping these from version %d, unless you pass --reset: %s.", live.number, flags
            )
        with _errors_in(file):
            manifest = _compiled(job, graph, kept)
        if job.text_encoder:
            graphs[TEXT_KEY] = job.text_encoder
        if file and file.entries:
            manifest, graphs = with_stages(manifest, graph, graphs, file, jobs)
        manifest = replace(manifest, fingerprint=fingerprint)
        if live:
            _report_changes(live, manifest, stage)
        # A pipeline's own keys are not recorded, or the next build would keep a deleted one.
        entry = _entry(model, request.flags.updated(**kept), job.path, manifest)
        plans = make_plans(manifest, graph, graphs, {}, Path(scratch)) if make_plans else {}
        repository.add(manifest, graph, entry, stage, graphs, plans)
    return repository


def _errors_in(file: PipelineFile | None) -> AbstractContextManager[None]:
    return errors_in(file.place) if file else nullcontext()


def _update_plans(repository: Repository, name: str, version: int, make_plans: PlanMaker) -> None:
    """Gives plans for this machine to a version that was built without a GPU, or on another."""
    manifest, kept = repository.manifest(name, version), repository.plans(name, version)
    graph, stages = repository.graph(name, version), repository.stage_graphs(name, version)
    with tempfile.TemporaryDirectory(prefix="boxcar-build-") as scratch:
        if (plans := make_plans(manifest, graph, stages, kept, Path(scratch))) != kept:
            repository.add_plans(name, version, plans)


def _compiled(job: Job, graph: Path, kept: Collection[str]) -> Manifest:
    try:
        with about(job.path):
            return (compile_for_whole_images if job.heads else compile_job)(job, graph)
    except UsageError as error:
        if any(key in kept for key in error.keys):
            raise UsageError(
                f"{error} It is kept from the live version. Give it anew, or pass --reset."
            ) from error
        raise


def _entry(
    model: str | os.PathLike[str] | None, settings: BuildSettings, path: Path, manifest: Manifest
) -> Entry:
    given = settings.model_dump(exclude={"name", "reset"}, exclude_defaults=True)
    results = {key: getattr(manifest, key) for key in _RESULTS} | {"classes": len(manifest.labels)}
    results["task"] = manifest.served_task
    local = None if model is None else Path(model).expanduser().absolute()
    source = str(local if local and local.exists() else model or "the default model")
    return Entry(
        0,
        None,
        source,
        sha256_of(local if local and local.is_file() else path),
        as_parameters(given),
        results,
    )


class _Live(NamedTuple):
    """The version that a repository serves now."""

    number: int
    manifest: Manifest
    entry: Entry


def _live_version(repository: Repository | None, name: str) -> _Live | None:
    with suppress(ModelError):  # a build is how a damaged version gets replaced
        if repository and (number := repository.version_in_use(name)):
            entry = repository.history(name).entry(number)
            return _Live(number, repository.manifest(name, number), entry)
    return None


def _kept_settings(live: _Live, settings: BuildSettings) -> dict[str, Any]:
    """The live version's chosen settings that this build's flags do not replace."""
    changes_device = choose_device(settings) != live.manifest.device
    dropped = {*serving.given_in(settings), *(serving.BY_DEVICE if changes_device else ())}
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
