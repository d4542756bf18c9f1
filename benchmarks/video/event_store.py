"""How fast the event store answers when it is large, and what it costs the streams.

For the cost, two gateways take turns to play VIDEO to Redis. One has its writes switched off.
"""

from __future__ import annotations

import asyncio
import json
import os
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import psutil

from benchmarks.fixtures.cameras import Redis
from benchmarks.fixtures.harness import BOXCAR, Served, spread
from benchmarks.fixtures.recordings import change, statuses
from boxcar.client import control
from boxcar.client.address import Address
from boxcar.streams.event_store import rows
from boxcar.streams.event_store.database import Database
from boxcar.streams.event_store.writing import QUARTER_MS

_STREAMS, _ZONES, _DAYS, _REPEATS, _AT_ONCE, _PLATES = 16, 4, 80, 30, 4, 500_000
_WHOLE = [[0, 0], [1, 0], [1, 1], [0, 1]]
_COUNTING: dict[str, dict[str, Any]] = {
    "zones": {f"zone{number}": {"polygon": _WHOLE, "dwell": 3} for number in range(_ZONES)},
    "lines": {"middle": {"points": [[0, 0.5], [1, 0.5]]}},
}
_WITHOUT_WRITES = """
import asyncio
from boxcar.streams.publisher import Publisher
Publisher.request_write = Publisher.mark_changed = lambda *_: None
Publisher._write = lambda *_, **__: asyncio.sleep(0, True)
"""


@contextmanager
def gateway(
    server: Served, folder: Path, streams: Sequence[Mapping[str, Any]], *flags: str
) -> Iterator[Any]:
    """A gateway alone. It runs any `sitecustomize.py` in its folder."""
    file = folder / "streams.yaml"
    file.write_text(json.dumps([{"id": str(n), **each} for n, each in enumerate(streams)]))
    command = [*BOXCAR, "gateway", "--json", f"--url={server.url}", "--gateway-port=0"]
    with subprocess.Popen(
        [*command, f"--streams={file}", *flags],
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as parent:
        try:
            assert parent.stdout is not None
            url = json.loads(parent.stdout.readline())["gateway_url"]
            yield SimpleNamespace(gateway_url=url, process=psutil.Process(parent.pid).children()[0])
        finally:
            parent.terminate()


def fill(file: Path, events: int) -> None:
    """Stores cars' visits with their plates, spread evenly over the last weeks. Few cars dwell."""
    empty = Database(file)
    asyncio.run(empty.open())
    asyncio.run(empty.close())
    span, number = _DAYS * 86_400_000, 0
    start, each = round(1000 * time.time()) - span, events // (2 * _ZONES * _STREAMS)
    kinds = {"entered": each, "left": each, "dwelling": 10}
    with closing(sqlite3.connect(file)) as database, database:
        for stream, zone, kind in product(range(_STREAMS), _COUNTING["zones"], kinds):
            new = "INSERT INTO series VALUES (NULL, ?, 'zone', ?, ?)"
            series = database.execute(new, (str(stream), zone, kind)).lastrowid or 0
            for visit in range(kinds[kind]):
                number += 1
                plate = {"value": f"AB {(stream * each + visit) % _PLATES:06}", "score": 0.987654}
                event: dict[str, Any] = {
                    "position": None,
                    "id": f"5f0c1a9be274-{visit}-1",
                    "track_id": visit,
                }
                event |= {"label": "car", "seconds": 41.3, "attributes": {"text": plate}}
                rows.insert(database, series, start + visit * span // kinds[kind], number, event)
        database.execute(
            "INSERT INTO counts SELECT series, at - at % ?, count(*) FROM events GROUP BY 1, 2",
            (QUARTER_MS,),
        )


def time_queries(server: Served, video: Path, events: int, folder: Path) -> None:
    day = date.today() - timedelta(days=_DAYS // 2)
    one_day = f"since={day}&until={day + timedelta(days=1)}&tz=Europe/Paris"
    queries = [f"counts?{one_day}", "counts?by=day", "events", f"events?{one_day}&limit=1000"]
    queries += ["events?type=dwelling", f"events?zone=zone2&until={day}"]
    queries = [f"/streams/0/{query}" for query in queries]
    searches = ("where=text:ab-004321", "where=text:ZZ1", "label=truck", "track_id=77", "label=car")
    queries += [f"/events/search?{query}" for query in searches]
    streams = [{"source": str(video.absolute()), "paused": True} | _COUNTING] * _STREAMS
    for count in (0, events):
        (own := folder / str(count)).mkdir()
        if count:
            fill(own / "streams.events.sqlite3", count)
        with gateway(server, own, streams, "--events-quota=8192") as running:
            address = Address.parse(running.gateway_url)
            size = sum(file.stat().st_size for file in own.iterdir())
            click.echo(f"With {count:,} events, in {size / 2**20:.0f} MiB:")
            for query in queries:
                times = []
                for _ in range(_REPEATS):
                    started = time.perf_counter()
                    found = control.call(address, query)
                    times.append(1e3 * (time.perf_counter() - started))
                median = statistics.median(times)
                click.echo(
                    f"  {median:5.1f} ms, at most {max(times):5.1f}, {len(found):4} rows: {query}"
                )
            click.echo(f"  the gateway takes {running.process.memory_info().rss / 2**20:.0f} MiB")


def frames_a_second(running: Any, turn: int, redis: Redis) -> float:
    numbers = range(turn * _AT_ONCE, (turn + 1) * _AT_ONCE)
    redis.client().flushall()
    for number in numbers:
        change(running, str(number), {"paused": False})
    while any(
        each["state"] != "finished" or each["pending"]
        for each in statuses(running)[numbers.start : numbers.stop]
    ):
        time.sleep(1)
    events = [each for number in numbers for each in redis.timed_events(str(number))]
    return len(events) / (max(e.arrived for e in events) - min(e.captured for e in events))


def compare_throughput(server: Served, video: Path, rounds: int, folder: Path) -> None:
    stream = {"source": str(video.absolute()), "paused": True} | _COUNTING
    streams = [stream] * _AT_ONCE * (1 + rounds)  # the first turn warms them
    for name in ("without", "with"):
        (folder / name).mkdir()
    (folder / "without/sitecustomize.py").write_text(_WITHOUT_WRITES)
    with (
        Redis() as redis,
        gateway(server, folder / "without", streams, f"--redis={redis.url}") as without,
        gateway(server, folder / "with", streams, f"--redis={redis.url}") as storing,
    ):
        turns = []
        for turn in range(1 + rounds):
            order = 1 if turn % 2 else -1
            rates = [frames_a_second(each, turn, redis) for each in (without, storing)[::order]]
            turns.append(rates[::order])
    click.echo(f"Frames a second without writes: {spread([a for a, _ in turns[1:]], 1)}")
    click.echo(f"With the store, over that: {spread([b / a for a, b in turns[1:]], 3)}")


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--events", default=10_000_000, show_default=True)
@click.option("--rounds", default=9, show_default=True)
def main(model: Path, video: Path, events: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Served(model) as server:
        if events:
            time_queries(server, video, events, Path(folder))
        if rounds:
            compare_throughput(server, video, rounds, Path(folder))


if __name__ == "__main__":
    main()
