"""What more and more RTSP cameras give: events, fairness, lag and memory.

VIDEO is H.264 without B-frames. The cameras and their RTSP server share the machine, so all of them
play in every round, however many are read. Needs mediamtx and redis-server.
"""

from __future__ import annotations

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.cameras import Redis, RtspServer
from benchmarks.fixtures.harness import spread
from benchmarks.fixtures.recordings import statuses, streaming
from benchmarks.fixtures.traffic import wait_for

_SETTLING_SECONDS = 3


def measure(root: Path, urls: list[str], seconds: float) -> dict[str, float]:
    names = list(map(str, range(len(urls))))
    with Redis() as store, streaming(root, [{"source": url} for url in urls], store) as server:
        wait_for(lambda: all(status["published"] for status in statuses(server)))
        time.sleep(_SETTLING_SECONDS)
        before, started = server.memory_mib(), time.time()
        time.sleep(seconds)
        ended, after = time.time(), server.memory_mib()
        threads = server.process_of("boxcar.gateway").num_threads()
        events = [[e for e in store.timed_events(n) if started <= e.arrived < ended] for n in names]
    counts = list(map(len, events))
    lags = [each.arrived - each.captured for own in events for each in own]
    return {
        "events a second": sum(counts) / (ended - started),
        "least share, of the mean": min(counts) / statistics.mean(counts),
        "median lag": statistics.median(lags),
        "longest lag": max(lags),
        "MiB": after,
        "MiB gained": after - before,
        "the gateway's threads": threads,
    }


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--cameras", "counts", multiple=True, default=(10, 20, 40), show_default=True)
@click.option("--fps", default=10.0, show_default=True, help="Of each camera.")
@click.option("--seconds", default=10.0, show_default=True, help="Of a round.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(
    model: Path, video: Path, counts: list[int], fps: float, seconds: float, rounds: int
) -> None:
    figures: dict[int, dict[str, list[float]]] = {count: defaultdict(list) for count in counts}
    names = [f"camera{number}" for number in range(max(counts))]
    with (
        tempfile.TemporaryDirectory() as folder,
        RtspServer() as rtsp,
        rtsp.camera(",".join(names), video.absolute(), fps),
    ):
        root, urls = boxcar.build(model, folder, device="cpu"), list(map(rtsp.url, names))
        for count in [*counts] * rounds:
            for name, value in measure(root, urls[:count], seconds).items():
                figures[count][name].append(value)
    for count, own in figures.items():
        click.echo(f"{count} cameras")
        for name, values in own.items():
            click.echo(f"  {name:28}{spread(values)}")
    *fewer, most = (figures[count]["events a second"] for count in sorted(counts))
    if fewer:
        best = max(fewer, key=statistics.median)
        ratios = [a / b for a, b in zip(most, best, strict=True)]
        click.echo(f"{max(counts)} cameras over the best smaller number: {spread(ratios)}")


if __name__ == "__main__":
    main()
