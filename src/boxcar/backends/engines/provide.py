"""Finding the fastest engine that passes the check, in the cache or by building it."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from boxcar.backends.engines import cache
from boxcar.backends.engines.cache import Outcome
from boxcar.backends.engines.engine import Attempt, Check, Engine, engine_folder
from boxcar.backends.gpus.gpu import Gpu
from boxcar.core.cache import locked
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.core.manifest import Manifest

log = logging.getLogger(__name__)


def provide_engine(
    graph: Path,
    manifest: Manifest,
    gpu: Gpu,
    libraries: str,
    attempts: Sequence[Attempt],
    check: Check,
) -> Engine:
    """Puts a checked engine's files in a folder beside the graph.

    `libraries` names the versions that build it, and is part of the cache's key.
    """
    name, folder = manifest.name, engine_folder(graph, gpu)
    entry = cache.entry_for(graph, manifest, gpu, libraries)
    with locked(entry):  # replicas that share the volume build it once
        if outcome := _from_cache(name, entry, folder, check):
            for reason in outcome.passed_over:
                log.warning("%s To try it again, delete %s.", reason, entry)
            return outcome.engine
        outcome = _first_that_passes(name, folder, attempts, check)
        try:
            cache.store(entry, folder, outcome)
        except OSError as error:
            log.warning("The engine of %s cannot be kept for the next start: %s", name, error)
    return outcome.engine


def _from_cache(name: str, entry: Path, folder: Path, check: Check) -> Outcome | None:
    if not any(entry.iterdir()):
        return None
    outcome = cache.restore(entry, _emptied(folder))
    if outcome is None:
        log.warning("The cached engine of %s is damaged, so it is built again.", name)
        return None
    try:
        check(outcome.engine)
    except ServerError as error:
        log.warning("The cached engine of %s is built again, as %s.", name, _clause(error))
        return None
    log.info("The cached engine of %s passes its check.", name)
    return outcome


def _first_that_passes(
    name: str, folder: Path, attempts: Sequence[Attempt], check: Check
) -> Outcome:
    reasons: list[str] = []
    for engine, make in attempts:
        log.info("Preparing %s for %s. This can take minutes, once.", name, engine)
        _emptied(folder)
        try:
            if make:
                make(folder)
            check(engine)
        except BoxcarError as error:
            reasons.append(f"{engine} cannot run {name}: {_clause(error)}.")
            log.warning("%s", reasons[-1])
        else:
            return Outcome(engine, reasons)
    raise ServerError(f"{reasons[-1]} `boxcar doctor MODEL` shows which backends can.")


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def _clause(error: BoxcarError) -> str:
    return str(error).rstrip(".")
