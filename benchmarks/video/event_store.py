"""How fast the event store answers when it is large."""

from __future__ import annotations

import asyncio
import json
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import psutil

from benchmarks.fixtures.harness import BOXCAR, Served
from boxcar.client import control
from boxcar.client.address import Address
from boxcar.streams.event_store.database import Database
from boxcar.streams.event_store.writing import QUARTER_MS

_ZONES, _DAYS, _REPEATS = 4, 80, 30
_WHOLE = [[0, 0], [1, 0], [1, 1], [0, 1]]
_COUNTING: dict[str, dict[str, Any]] = {
    "zones": {f"zone{number}": {"polygon": _WHOLE, "dwell": 3} for number in range(_ZONES)},
    "lines": {"middle": {"points": [[0, 0.5], [1, 0.5]]}},
}


@contextmanager
def gateway(server: Served, folder: Path, streams: Sequence[Mapping[str, Any]]) -> Iterator[Any]:
    file = folder / "streams.yaml"
    file.write_text(json.dumps([{"id": str(n), **each} for n, each in enumerate(streams)]))
    command = [*BOXCAR, "gateway", "--json", f"--url={server.url}", "--gateway-port=0"]
    with subprocess.Popen(
        [*command, f"--streams={file}"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        try:
            assert parent.stdout is not None
            url = json.loads(parent.stdout.readline())["gateway_url"]
            yield SimpleNamespace(gateway_url=url, process=psutil.Process(parent.pid).children()[0])
        finally:
            parent.terminate()


def fill(file: Path, events: int) -> None:
    """Stores visits to the first stream, spread evenly over the last weeks. Few of them dwell."""
    empty = Database(file)
    asyncio.run(empty.open())
    asyncio.run(empty.close())
    now, span = round(1000 * time.time()), _DAYS * 86_400_000
    with closing(sqlite3.connect(file)) as database, database:
        for zone in _COUNTING["zones"]:
            each = events // (2 * _ZONES)
            for kind, count in {"entered": each, "left": each, "dwelling": 10}.items():
                new = "INSERT INTO series VALUES (NULL, '0', 'zone', ?, ?)"
                series = database.execute(new, (zone, kind)).lastrowid
                database.execute(
                    "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT :count)"
                    " INSERT INTO events SELECT :series, :start + i * :step, 16 * i + :series,"
                    " json_object('position', NULL, 'id', '5f0c1a9be274-' || i || '-1',"
                    " 'track_id', i, 'label', 'person', 'seconds', 41.3) FROM n",
                    {"count": count, "series": series, "start": now - span, "step": span // count},
                )
        database.execute(
            "INSERT INTO counts SELECT series, at - at % ?, count(*) FROM events GROUP BY 1, 2",
            (QUARTER_MS,),
        )


def time_queries(server: Served, video: Path, events: int, folder: Path) -> None:
    day = date.today() - timedelta(days=_DAYS // 2)
    one_day = f"since={day}&until={day + timedelta(days=1)}&tz=Europe/Paris"
    queries = [f"counts?{one_day}", "counts?by=day", "events", f"events?{one_day}&limit=1000"]
    queries += ["events?type=dwelling", f"events?zone=zone2&until={day}"]
    streams = [{"source": str(video.absolute()), "paused": True} | _COUNTING]
    for count in (0, events):
        (own := folder / str(count)).mkdir()
        if count:
            fill(own / "streams.events.sqlite3", count)
        with gateway(server, own, streams) as running:
            address = Address.parse(running.gateway_url)
            size = sum(file.stat().st_size for file in own.iterdir())
            click.echo(f"With {count:,} events, in {size / 2**20:.0f} MiB:")
            for query in queries:
                times = []
                for _ in range(_REPEATS):
                    started = time.perf_counter()
                    rows = control.call(address, f"/streams/0/{query}")
                    times.append(1e3 * (time.perf_counter() - started))
                median = statistics.median(times)
                click.echo(
                    f"  {median:5.1f} ms, at most {max(times):5.1f}, {len(rows):4} rows: {query}"
                )
            click.echo(f"  the gateway takes {running.process.memory_info().rss / 2**20:.0f} MiB")


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--events", default=10_000_000, show_default=True)
def main(model: Path, video: Path, events: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Served(model) as server:
        time_queries(server, video, events, Path(folder))


if __name__ == "__main__":
    main()
