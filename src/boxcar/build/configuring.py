"""A new version that differs from the live one only in how it is served."""

from __future__ import annotations

import hashlib
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from boxcar.build.plan_maker import PlanMaker
from boxcar.build.prompts.encoding import tokens_of
from boxcar.build.serving_settings import (
    changes_between,
    chosen_for,
    given_in,
    with_settings,
)
from boxcar.build.settings import ServingSettings
from boxcar.build.tuning import fix_batch_at_one
from boxcar.core.contract import TEXT_KEY
from boxcar.core.errors import ModelError, UsageError
from boxcar.core.files import sha256_of
from boxcar.core.manifest import GRAPH_FILE, Manifest
from boxcar.core.options import as_parameters
from boxcar.graph.model_file import read_built, serialised
from boxcar.repository.plans import Plans, models_needing_plans
from boxcar.repository.store import Repository
from boxcar.steps.text_encoder import TextEncoder

log = logging.getLogger(__name__)


def configure(
    repository: Repository,
    name: str,
    settings: ServingSettings,
    stage: bool = False,
    make_plans: PlanMaker | None = None,
) -> int:
    """Returns the version that has these settings, which is the live one if it already does."""
    given = given_in(settings)
    if not given:
        raise UsageError("Name a setting to change, such as --confidence 0.5 or --instances 2.")
    live = repository.require(name)
    old, entry = repository.manifest(name, live), repository.history(name).entry(live)
    new = with_settings(old, settings)
    if not (changes := changes_between(old, new)):
        if stage:
            raise UsageError(f"{name} has these settings already, so there is nothing to stage.")
        log.info("%s has these settings already.", name)
        return live
    source, graphs = repository.graph(name, live), repository.stage_graphs(name, live)
    if damaged := repository.damaged_graph(name, live):
        raise ModelError(f"{damaged} is missing or damaged. Run `boxcar build` again.")
    if new.labels != old.labels:
        tokens_of(new.labels, TextEncoder(graphs[TEXT_KEY]))
    if old.device == "gpu" and old.batching.max_batch == 1 < new.batching.max_batch:
        raise UsageError(
            f"The graph of {name} was built for one image at a time. To batch, run `boxcar build` "
            "with its source file and --max-batch."
        )

    fingerprint = hashlib.sha256(f"{old.fingerprint} {changes}".encode()).hexdigest()
    flags = entry.settings | as_parameters(chosen_for(old, entry) | given)
    with tempfile.TemporaryDirectory(prefix="boxcar-build-") as scratch:
        if old.device == "gpu" and new.batching.max_batch == 1:
            fix_batch_at_one(model := read_built(source))
            (source := Path(scratch, GRAPH_FILE)).write_bytes(serialised(model))
        record = replace(entry, settings=flags, comparisons=[], live=[])
        new = replace(new, fingerprint=fingerprint, graph_sha256=sha256_of(source))
        plans = _still_fitting(repository.plans(name, live), old, new)
        if make_plans and any(model not in plans for model in models_needing_plans(new)):
            plans = make_plans(new, source, graphs, plans, Path(scratch))
        version = repository.add(new, source, record, stage, graphs, plans)
    log.info("Changed from version %d: %s.", live, changes)
    return version


def _still_fitting(plans: Plans, old: Manifest, new: Manifest) -> Plans:
    """The plans that the new version can keep. A plan is built for one graph and one batch size."""

    def built_for(manifest: Manifest, model: str) -> tuple[str, int]:
        own = manifest.graphs()[model]
        return own.graph_sha256, own.batching.max_batch

    return {m: plan for m, plan in plans.items() if built_for(old, m) == built_for(new, m)}
