"""`boxcar promote`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from boxcar.batch.promotion.comparison import (
    DEFAULT_MAX_AP_LOSS,
    DEFAULT_MIN_AGREEMENT,
    Comparison,
    Limits,
)
from boxcar.cli.flags import json_flag, positive
from boxcar.cli.output import file_progress, log, print_json, print_table, start_logging
from boxcar.cli.repository import opened, repository_flag
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.cli.waiting import Waiting, wait_flags
from boxcar.core.contract import STAGED_SUFFIX

_existing = click.Path(exists=True, path_type=Path)


def _between(low: float, high: float) -> Any:
    def number(text: str) -> float:
        if not low <= float(text) <= high:  # click's own range lets NaN pass
            raise ValueError(f"{text} is not a number from {low:g} to {high:g}.")
        return float(text)

    return number


_SECTIONS: Sections = {
    "Common options": [
        "--repository",
        "--images",
        "--annotations",
        "--labels",
        "--dry-run",
        "--json",
    ],
    "What refuses a version": [
        "--max-ap-loss",
        "--min-agreement",
        "--max-slowdown",
        "--allow-class-changes",
    ],
    "A running server": ["--on-server", *flags_of(Waiting)],
}


@click.command("promote", cls=SectionedCommand, sections=_SECTIONS)
@click.argument("name")
@repository_flag
@click.option(
    "--images", type=_existing, metavar="DIR", help="Compare answers and latency on these."
)
@click.option(
    "--annotations", type=_existing, metavar="FILE", help="The images' labels, to compare AP."
)
@click.option("--labels", type=_existing, metavar="FILE", help="Class names for YOLO labels.")
@click.option(
    "--max-ap-loss",
    type=_between(-100, 100),
    metavar="POINTS",
    help=f"The most AP that may be lost.  [default: {DEFAULT_MAX_AP_LOSS:g}]",
)
@click.option(
    "--min-agreement",
    type=_between(0, 1),
    metavar="0..1",
    help=f"The least agreement.  [default: {DEFAULT_MIN_AGREEMENT:g}; none with --annotations]",
)
@click.option(
    "--max-slowdown",
    type=positive,
    metavar="X",
    help="The most that latency may grow.  [default: none]",
)
@click.option(
    "--allow-class-changes", is_flag=True, help="Allow lost or renumbered classes, or a new task."
)
@click.option("--on-server", is_flag=True, help="Compare on the running server, not a private one.")
@click.option("--dry-run", is_flag=True, help="Compare, and leave it staged.")
@wait_flags
@json_flag
def promote_command(
    name: str,
    repository: str,
    on_server: bool,
    dry_run: bool,
    waiting: Waiting,
    as_json: bool,
    **flags: Any,
) -> int:
    """Make a staged version live, unless it is worse."""
    start_logging()
    store = opened(repository)
    from boxcar.batch.promotion.run import PromotionPlan, compare

    if name not in store.detectors():
        name = name.removesuffix(STAGED_SUFFIX)
    limits = Limits(**{key: flags.pop(key) for key in Limits.__annotations__})
    server = waiting.servers(store)[0] if on_server else None
    plan = PromotionPlan(name, limits, server=server, **flags)
    comparison = compare(store, plan, partial(file_progress, hidden=False))
    promoted = not (comparison.refusals or dry_run)
    if promoted:
        store.promote(name, comparison.staged, comparison.live)
        waiting.until_served(store, name, comparison.staged)
    if as_json:
        print_json({"name": name, "promoted": promoted, **comparison.to_dict()})
    else:
        _print_figures(comparison)
        passed = "would pass" if dry_run else "is live"
        outcome = "is refused" if comparison.refusals else passed
        click.echo(f"Version {comparison.staged} of {name} {outcome}.")
    for refusal in comparison.refusals:
        log.error("%s", refusal)
    return 1 if comparison.refusals else 0


def _print_figures(comparison: Comparison) -> None:
    if not (latency := comparison.latency_ms):
        return
    rows = [
        (f"{comparison.images} images", f"live, {comparison.live}", f"staged, {comparison.staged}")
    ]
    if ap := comparison.AP:
        rows.append((f"{comparison.metric} AP", f"{ap.live:.2f}", f"{ap.staged:.2f}"))
    rows.append(("median ms", f"{latency.live:.1f}", f"{latency.staged:.1f}"))
    agreed = comparison.agreement
    print_table([*rows, ("agreement", "", "-" if agreed is None else f"{agreed:.3f}")])
