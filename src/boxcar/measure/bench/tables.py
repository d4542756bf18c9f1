"""A report as tables, and as Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tabulate import tabulate

from boxcar.core.contract import STEPS
from boxcar.core.latency import supported_summary
from boxcar.measure.bench.cell import Cell
from boxcar.measure.bench.report import Report

Table = list[list[str]]
TEXT_COLUMNS = 2
_LATENCIES = ("mean", "min", "p50", "p95", "p99", "max")


def speed_table(report: Report) -> Table:
    head = ["server", "protocol", "clients", "images/s", *(f"{n} ms" for n in _LATENCIES), "batch"]
    rows = []
    for cell in report.measured:
        latencies = map(supported_summary(cell.latencies).get, _LATENCIES)
        rows.append(
            [*_first_columns(cell), *map(_figure, (cell.rate, *latencies, cell.mean_batch))]
        )
    return [head, *rows]


def work_table(report: Report) -> Table:
    head = ["server", "protocol", "clients", "images", "failures", "objects", "seconds"]
    rows = []
    for cell in report.measured:
        counts = (len(cell.latencies), cell.errors.total(), cell.objects)
        steps = cell.to_dict()["step_ms"]
        times = [_figure(steps[step]["work"] if step in steps else None) for step in STEPS]
        memory = _figure(cell.peak_memory_mib, 0)
        rows.append(
            [*_first_columns(cell), *map(str, counts), _figure(cell.seconds), *times, memory]
        )
    return [[*head, *(f"{step} ms" for step in STEPS), "peak MiB"], *rows]


def remarks(report: Report) -> list[str]:
    """What did not run, what failed and what differs. A server's cells share one line."""
    lines = []
    for cell in report.cells:
        if cell.problem:
            whole = all(
                c.problem == cell.problem for c in report.cells if c.setting == cell.setting
            )
            lines.append(f"{cell.setting if whole else cell}: {cell.problem}")
        else:
            lines += [f"Refused: {error}" for error in cell.errors]
        if cell.differs:
            lines.append(
                f"{cell.built or cell}: its detections differ; they agree {cell.agreement:.0%} "
                "with the other cells'."
            )
    return list(dict.fromkeys([*lines, *report.notes]))


def markdown(report: Report, plot: str | None) -> str:
    machine = report.machine
    gpus = [f"{gpu['name']} (driver {gpu['driver']})" for gpu in machine["gpus"]]
    versions = [f"{name} {version}" for name, version in machine["versions"].items()]
    hardware = [f"{machine['cores']} cores of {machine['cpu']}", f"{machine['memory_mib']} MiB"]
    best = report.best()
    line = best and report.serve_line(best)
    parts = [
        f"# boxcar bench: {_escaped(report.url or report.model or 'the default model')}",
        _escaped(f"{report.images} images, {report.started}. {', '.join([*hardware, *gpus])}."),
        _escaped(f"{', '.join(versions)}."),
        "" if report.finished else "**This run did not finish.**",
        _escaped(" ".join(report.conclusion())),
        "    " + line.replace("\n", "\n    ") if line else "",
        f"![Throughput against latency]({plot})" if plot else "",
        "\n".join(f"- {_escaped(remark)}" for remark in remarks(report)),
        "## Speed",
        _markdown_table(speed_table(report)),
        "## Work",
        "A step's time is a request's, without its wait in the queue, and for the detector covers "
        "its whole batch.",
        _markdown_table(work_table(report)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _first_columns(cell: Cell) -> list[str]:
    marks = " (failed)" if cell.problem else ""
    if cell.differs:
        marks += " (differs)"
    return [f"{cell.built or 'as it runs'}{marks}", cell.protocol, str(cell.concurrency)]


def _figure(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _markdown_table(table: Sequence[Sequence[str]]) -> str:
    head, *rows = table
    alignment = ["left" if column < TEXT_COLUMNS else "right" for column in range(len(head))]
    return tabulate(rows, head, "pipe", colalign=alignment if rows else None, disable_numparse=True)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~!]", r"\\\g<0>", " ".join(text.split()))
