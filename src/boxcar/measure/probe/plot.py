"""Every series' distribution, on one logarithmic axis."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from boxcar.core.files import replacing
from boxcar.core.latency import MIN_SAMPLES
from boxcar.measure.probe.run import Report


def plot(report: Report, path: Path) -> None:
    rows = {series.name: np.multiply(series.samples, 1e3) for series in report.layers}
    rows |= {f"blank, {s.name}": np.multiply(s.samples, 1e3) for s in report.variations}
    if report.fixed_rate:
        rows[report.fixed_rate.name] = np.multiply(report.fixed_rate.samples, 1e3)
    if report.curl:
        rows["blank, time curl"] = np.array(report.curl.samples_ms["total"])

    figure = Figure(figsize=(8, 1.4 + 0.38 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for row, milliseconds in enumerate(rows.values()):
        low, p50, p90, p99, high = np.percentile(milliseconds, (0, 50, 90, 99, 100))
        hidden = "_" if row else ""  # the legend leaves out labels that start with an underscore
        axes.plot([low, high], [row] * 2, color="#b8c2cc", label=f"{hidden}min to max")
        if len(milliseconds) >= MIN_SAMPLES["p99"]:
            axes.plot([p50, p99], [row] * 2, color="#7fb2e5", linewidth=5, label=f"{hidden}to p99")
        if len(milliseconds) >= MIN_SAMPLES["p90"]:
            axes.plot([p50, p90], [row] * 2, color="#1f6fbf", linewidth=9, label=f"{hidden}to p90")
        axes.plot([p50], [row], "o", color="black", label=f"{hidden}median")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="milliseconds a request")
    axes.set_title(
        f"Triton {report.server['version']}: {report.condition}", fontsize=10, parse_math=False
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)
