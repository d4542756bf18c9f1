"""The probe's report, for a terminal."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise

import click
import numpy as np

from boxcar.cli.output import print_table, printable
from boxcar.measure.probe.comparison import Comparison
from boxcar.measure.probe.guard import Judgement
from boxcar.measure.probe.layers import BLANK_MODEL, INGRESS, STEP_SUFFIX
from boxcar.measure.probe.series import Series
from boxcar.measure.probe.verdict import verdict

_FIGURES = ("p50", "p90", "p99", "max")
_BINS, _BAR = 10, 40


def print_report(judged: Judgement) -> None:
    report = judged.report
    click.echo(
        printable(f"Triton {report.server['version']} at {report.url}; {report.condition}") + "\n"
    )
    # Each of these layers includes the one before, so the table shows what it adds.
    nested = [each for each in report.layers if not each.name.endswith((STEP_SUFFIX, INGRESS))]
    blank = report.named(BLANK_MODEL)
    below = {INGRESS: blank} | {upper.name: lower for lower, upper in pairwise(nested)}
    rows = [_row(series, below.get(series.name)) for series in report.layers]
    paced = [_row(report.fixed_rate, None)] if report.fixed_rate else []
    _table(("ms", "samples", *_FIGURES, "step"), rows + paced)
    _table(
        ("blank model with", "samples", *_FIGURES, "change"),
        [_row(s, blank) for s in report.variations],
    )
    if report.cold_ms is not None:
        unused = "the model's first" if report.was_cold else "the model had been used before"
        click.echo(f"First request: {report.cold_ms:.2f} ms ({unused}).\n")

    header = ("mean ms", "queue", "input", "compute", "output", "other", "client and network")
    shares = [(series.name, series.server_share()) for series in report.layers]
    _table(
        header, [(name, *(f"{ms:.3f}" for ms in share.values())) for name, share in shares if share]
    )
    if report.curl:
        parts = report.curl.parts
        totals = {"sum of these": sum(parts.values()), "measured whole": report.curl.total}
        _table(
            ("time curl", "median ms"),
            [(name, f"{ms:.2f}") for name, ms in (parts | totals).items()],
        )
    _histogram(report.target)
    click.echo(textwrap.fill(" ".join(verdict(report)), 100))
    if judged.outcome:
        lines = ["", *map(str, judged.findings), f"Check: {judged.outcome}."]
        click.echo("\n".join(map(printable, lines)))


def print_comparison(comparison: Comparison) -> None:
    rows = []
    for series in (comparison.first, comparison.second):
        used = f"{np.median(series.server_cpu_ms):.3f}" if series.server_cpu_ms else "-"
        rows.append((*_row(series, None)[:-1], used))
    _table(("ms", "samples", *_FIGURES, "server CPU"), rows)
    latency = comparison.latency
    click.echo(f"Latency, the second over the first: {latency}")
    if cpu := comparison.cpu:
        click.echo(f"The server's CPU time, the second over the first: {cpu}")
    if latency.low <= 1 <= latency.high:
        click.echo("Neither is surely faster.")
    else:
        click.echo(f"The second is {'faster' if latency.high < 1 else 'slower'}.")


def _row(series: Series, before: Series | None) -> tuple[str, ...]:
    step = f"{series.figure('p50') - before.figure('p50'):+.3f}" if before else ""
    figures = ("-" if ms is None else f"{ms:.3f}" for ms in map(series.supported, _FIGURES))
    return (series.name, str(len(series.samples)), *figures, step)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print_table([header, *rows])
        click.echo()


def _histogram(series: Series) -> None:
    """Prints a histogram with logarithmic bins, so that both the bulk and the tail show."""
    milliseconds = np.multiply(series.samples, 1e3)
    edges = np.geomspace(milliseconds.min() * 0.999, milliseconds.max() * 1.001, _BINS + 1)
    counts = np.histogram(milliseconds, edges)[0]
    click.echo(f"{series.name}, requests up to each ms")
    for edge, count in zip(edges[1:], counts, strict=True):
        bar = "#" * int(np.ceil(count / counts.max() * _BAR))
        click.echo(f"{edge:9.3f} {count:5d} {bar}".rstrip())
    click.echo()
