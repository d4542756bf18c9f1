"""`boxcar probe --images`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from boxcar.cli.output import log, print_json, print_table
from boxcar.client.address import Address
from boxcar.core.errors import UsageError, flag
from boxcar.core.image_files import IMAGE_SUFFIXES, find_files
from boxcar.core.latency import MIN_SAMPLES, supported_summary
from boxcar.measure.probe.service_level import Budget, Service, Trial

_FIGURES = ("p50", "p90", "p99", "max")
_NOT_FOR_IMAGES = (
    *("image", "input", "shape", "protocol", "connection", "gap_ms", "payload"),
    *("plot", "save_baseline", "check"),
)
_MAX_CLIENT_SHARE = 0.1


def probe_service(address: Address, flags: dict[str, Any], as_json: bool) -> int:
    rate, seconds = flags["rate"], flags["seconds"]
    budget = Budget(flags["max_p50_ms"], flags["max_p99_ms"])
    has_budget = bool(budget.p50_ms or budget.p99_ms)
    for key in _NOT_FOR_IMAGES:
        if flags[key]:
            raise UsageError(
                f"{flag(key.removesuffix('_ms'))} does not go with --images. Leave one out."
            )
    if bool(rate) == flags["find_rate"]:
        raise UsageError("--images takes either --rate N or --find-rate.")
    if flags["find_rate"] and not budget.p99_ms:
        raise UsageError("--find-rate needs --max-p99-ms.")
    files = find_files(flags["images"], suffixes=IMAGE_SUFFIXES).files
    service = Service(address, flags["model"], list(map(Path, files)))
    service.warm(seconds / 2)
    if rate:
        trials = [service.trial(rate, max(1, round(rate * seconds)), budget)]
    else:
        trials = service.search(seconds, budget)
    report = service.report(trials, budget)
    if as_json:
        print_json(report)
    else:
        _print_trials(trials, has_budget)
    best = next((each for each in trials if each.rate == report["highest_rate"]), None)
    for each in [best] if best else trials[-1:]:
        _warn_if_unreliable(each)
    if best is None:
        for each in trials[-1:]:
            log.error("At %g a second, %s.", each.rate, ", and ".join(each.misses))
        return 1
    if has_budget and not as_json:
        found = (
            "The highest rate that met the budget is" if len(trials) > 1 else "The budget is met at"
        )
        click.echo(f"{found} {best.rate:g} a second.")
    return 0


def _print_trials(trials: Sequence[Trial], has_budget: bool) -> None:
    rows = []
    for trial in sorted(trials, key=lambda each: each.rate):
        paced, figures = trial.paced, supported_summary(trial.paced.latencies)
        cells = ("-" if (ms := figures[name]) is None else f"{ms:.1f}" for name in _FIGURES)
        counts = (len(paced.latencies), len(paced.errors), paced.connections)
        rows.append((f"{trial.rate:g}", *counts, *cells, "missed" if trial.misses else "met"))
    header = (
        "a second",
        "answered",
        "failed or unsent",
        "connections",
        *(f"{f} ms" for f in _FIGURES),
    )
    table = [(*header, "budget"), *rows]
    print_table(table if has_budget else [row[:-1] for row in table], text_columns=0)


def _warn_if_unreliable(trial: Trial) -> None:
    count, p99 = len(trial.paced.latencies), supported_summary(trial.paced.latencies)["p99"]
    if p99 is None:
        log.warning(
            "There are %d samples, and a p99 needs %d. Pass more --seconds. Until then, "
            "--max-p99-ms is held against the slowest.",
            count,
            MIN_SAMPLES["p99"],
        )
    elif trial.client_ms > _MAX_CLIENT_SHARE * p99:
        log.warning(
            "The probe itself sent some requests %.1f ms late, which counts as latency. Run it on "
            "a machine with cores to spare.",
            trial.client_ms,
        )
