"""Recordings for the measurements: making large ones, and playing them as streams."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

import av

from boxcar.client import control
from boxcar.client.address import Address
from tools.cameras import Redis
from tools.harness import Served

_BITS_A_PIXEL = 0.08  # 4 Mbit/s at 1080p and 25 frames a second, as cameras are set


class Played(NamedTuple):
    events: list[list[dict[str, Any]]]
    """Of each stream."""
    rate: float
    """Events a second, from the first one's frame being read to the last one's arrival."""


def enlarged(source: Path, target: Path, height: int, frames: int) -> Path:
    """Its first frames at 16:9, in H.264 High with a keyframe every two seconds."""
    width = height * 16 // 9
    with av.open(str(source)) as small, av.open(str(target), "w") as large:
        stream = large.add_stream("libx264", 25, {"preset": "superfast", "g": "50"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = width, height
        stream.codec_context.bit_rate = round(_BITS_A_PIXEL * width * height * 25)
        for frame in islice(small.decode(video=0), frames):
            pixels = frame.to_ndarray(width=width, height=height)
            large.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=frame.format.name)))
        large.mux(stream.encode(None))
    return target


@contextmanager
def streaming(
    repository: Path, streams: Sequence[Mapping[str, Any]], store: Redis
) -> Iterator[Served]:
    """The streams are named by their places, from 0."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "streams.yaml")
        file.write_text(json.dumps([{"id": str(n), **each} for n, each in enumerate(streams)]))
        flags = (f"--streams={file}", f"--redis={store.url}", "--redis-length=1000000")
        with Served("--repository", repository, "--gateway-port=0", *flags) as server:
            yield server


def statuses(server: Served) -> list[dict[str, Any]]:
    return [each["status"] for each in control.call(Address.parse(server.gateway_url), "/streams")]


def change(server: Served, stream: str, settings: Mapping[str, Any]) -> None:
    url, body = f"{server.gateway_url}/streams/{stream}", json.dumps(settings).encode()
    build_opener(ProxyHandler({})).open(Request(url, body, method="PATCH")).close()


def play(repository: Path, videos: Sequence[Path], **settings: Any) -> Played:
    streams = [{"source": str(video.absolute()), **settings} for video in videos]
    with Redis() as store, streaming(repository, streams, store) as server:
        while any(
            s["pending"] or s["state"] not in ("finished", "failed") for s in statuses(server)
        ):
            time.sleep(0.5)
        timed = [store.timed_events(str(number)) for number in range(len(videos))]
    first, last = min(own[0].captured for own in timed), max(own[-1].arrived for own in timed)
    events = [[each.event for each in own] for own in timed]
    return Played(events, sum(map(len, events)) / (last - first))
