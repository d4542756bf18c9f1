"""Throughput against latency: a line for each server and protocol, along rising concurrency."""

from pathlib import Path

from matplotlib.figure import Figure

from boxcar.core.files import replacing
from boxcar.measure.bench.report import Report

_MARKERS = "os^DvPX"
_COLOURS = 10


def plot(report: Report, path: Path) -> None:
    servers = list(dict.fromkeys(cell.built for cell in report.measured))
    figure = Figure(figsize=(8, 4.6 + 0.11 * len(servers)), layout="constrained")
    axes = figure.subplots()
    for number, server in enumerate(servers):
        name = str(server or "as it runs")
        style = f"C{number % _COLOURS}{_MARKERS[number % len(_MARKERS)]}"
        for protocol, dashes in (("http", "-"), ("grpc", ":")):
            cells = [c for c in report.measured if (c.built, c.protocol) == (server, protocol)]
            cells.sort(key=lambda cell: cell.concurrency)
            if cells:
                latencies = [cell.latency_ms["p95"] or 0 for cell in cells]
                axes.plot(latencies, [cell.rate for cell in cells], style + dashes, label=name)
                name = ""
    if best := report.best():
        place = (best.latency_ms["p95"] or 0, best.rate)
        axes.plot(*place, "o", markersize=15, color="black", fillstyle="none", label="best")
    if report.max_p95_ms:
        axes.axvline(report.max_p95_ms, color="grey", linestyle="--", label="--max-p95-ms")
    axes.set(xscale="log", xlabel="p95 latency, ms", ylabel="images a second")
    axes.set_ylim(0, 1.1 * max(cell.rate for cell in report.measured))
    axes.set_title("Each point is a concurrency. Solid lines are HTTP, dotted gRPC.", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)
