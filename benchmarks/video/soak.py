"""Cameras that send more frames than the detector can take: lag, memory and shares, over time.

Needs mediamtx and redis-server. Lag is measured two ways: from each event's capture time to its
arrival in Redis, and, without trusting that time, from when its frame number was due.
"""

from __future__ import annotations

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.fixtures.cameras import Redis, RtspServer
from benchmarks.fixtures.harness import Served
from boxcar.client import control
from boxcar.client.address import Address
from boxcar.core.arrays import Array

_WARM_UP_SECONDS, _PARTS = 20, 10


def timings(store: Redis, name: str, fps: float) -> Array:
    """For each event: its arrival, its lag, and how late its frame number is."""
    rows = [
        (each.arrived, each.arrived - each.captured, each.arrived - each.event["frame"] / fps)
        for each in store.timed_events(name)
    ]
    return np.array(rows)


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("videos", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--cameras", default=4, show_default=True)
@click.option("--fps", default=50.0, show_default=True, help="Of each camera.")
@click.option("--minutes", default=10.0, show_default=True)
def main(model: Path, videos: list[Path], cameras: int, fps: float, minutes: float) -> None:
    names = [f"camera{number}" for number in range(cameras)]
    with ExitStack() as stack:
        store, rtsp = stack.enter_context(Redis()), stack.enter_context(RtspServer())
        for index, video in enumerate(videos[:cameras]):
            playing = ",".join(names[index :: len(videos)])
            stack.enter_context(rtsp.camera(playing, video.absolute(), fps))
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "streams.yaml")
        file.write_text(json.dumps([{"id": name, "source": rtsp.url(name)} for name in names]))
        flags = (f"--streams={file}", f"--redis={store.url}", "--redis-length=1000000")
        server = stack.enter_context(Served(model, "--gateway-port=0", *flags))
        time.sleep(_WARM_UP_SECONDS)
        edges, memory = [time.time()], []
        for _ in range(_PARTS):
            time.sleep(minutes * 60 / _PARTS)
            edges.append(time.time())
            memory.append(server.memory_mib())
        listed: list[Any] = control.call(Address.parse(server.gateway_url), "/streams")
        tables = [timings(store, name, fps) for name in names]

    click.echo("part  frames/s  least share  lag: median   max  by number: median   max   MiB")
    for table in tables:
        table[:, 2] -= table[table[:, 0] >= edges[0], 2].min()
    for part, mib in enumerate(memory):
        own = [t[(t[:, 0] >= edges[part]) & (t[:, 0] < edges[part + 1])] for t in tables]
        rows = np.concatenate(own)
        rate, share = len(rows) / (edges[part + 1] - edges[part]), min(map(len, own)) / len(rows)
        middle, most = np.median(rows, axis=0), rows.max(axis=0)
        click.echo(
            f"{part + 1:4}{rate:10.1f}{share * cameras:13.2f}{middle[1]:13.3f}{most[1]:6.2f}"
            f"{middle[2]:19.3f}{most[2]:6.2f}{mib:6.0f}"
        )
    for stream in listed:
        click.echo(f"{stream['id']}: {json.dumps(stream['status'])}")


if __name__ == "__main__":
    main()
