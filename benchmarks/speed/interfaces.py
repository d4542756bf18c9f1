"""Times one image through each interface, at a small and at a large size.

The small image is the first of IMAGES. The large one is a mosaic of them: 12 megapixels as a file,
and 4K as pixels. VIDEO is enlarged to 360p and to 1080p, and its times are for each frame.
"""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np
from PIL import Image

import boxcar
from benchmarks.fixtures.harness import BOXCAR, Served, form_request, spread
from benchmarks.fixtures.recordings import enlarged
from benchmarks.speed.against_peers import large_photos
from boxcar.client.address import Address
from boxcar.client.wire import HttpConnection

_CALLS, _FRAMES = 7, 150
_BASE = "Client.detect of a JPEG"
_PATH = click.Path(exists=True, path_type=Path)

Timer = Callable[[], float]
"""Returns seconds for one image."""


def timer(call: Callable[[], object], calls: int = _CALLS, images: int = 1) -> Timer:
    def once() -> float:
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) / images

    return lambda: statistics.median(once() for _ in range(calls))


def timers(
    server: Served, photo: Path, video: Path, out: Path, stack: ExitStack
) -> dict[str, Timer]:
    jpeg, picture = photo.read_bytes(), Image.open(photo).convert("RGB")
    picture = picture.crop((0, 0, min(picture.width, 3840), min(picture.height, 2160)))
    http, grpc = (stack.enter_context(boxcar.Client(u)) for u in (server.url, server.grpc_url))
    gateway, pixels = Address.parse(server.gateway_url), np.array(picture)

    def post(request: bytes) -> None:
        with closing(HttpConnection(gateway)) as line:
            line.send(request).checked()

    def to_gateway(kind: str, calls: int = _CALLS) -> Timer:
        return timer(partial(post, form_request(gateway, f"/detect?format={kind}", jpeg)), calls)

    def command(*flags: str | Path) -> Timer:
        words = [*BOXCAR, "detect", str(video), "--url", server.url, *map(str, flags)]
        return timer(partial(subprocess.run, words, check=True, capture_output=True), 1, _FRAMES)

    return {
        _BASE: timer(partial(http.detect, jpeg)),
        "The same over gRPC": timer(partial(grpc.detect, jpeg)),
        "Client.detect of an array": timer(partial(http.detect, pixels)),
        "An array over gRPC": timer(partial(grpc.detect, pixels)),
        "Client.detect of a PIL image": timer(partial(http.detect, picture)),
        "Detections.draw on an array": timer(partial(http.detect(pixels).draw, pixels)),
        "The gateway's JSON": to_gateway("json"),
        "The gateway's format=jpeg": to_gateway("jpeg"),
        "The gateway's format=png": to_gateway("png", calls=1),
        "boxcar detect of a video": command(),
        "The same with --annotate": command("--annotate", out),
    }


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.argument("video", type=_PATH)
@click.option("--images", required=True, type=_PATH, help="A folder of JPEGs.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(model: Path, video: Path, images: Path, rounds: int) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = sorted(images.glob("*.jpg"))
        inputs = {"small": (files[0], 360), "large": (large_photos(files, scratch)[0], 1080)}
        server = stack.enter_context(Served(model, "--device=cpu", "--gateway", "--gateway-port=0"))
        by_size = {}
        for size, (photo, height) in inputs.items():
            clip = enlarged(video, scratch / f"{size}.mp4", height, _FRAMES)
            by_size[size] = timers(server, photo, clip, scratch / size, stack)
        times = defaultdict[tuple[str, str], list[float]](list)
        for _, name, size in product(range(rounds), by_size["small"], by_size):
            times[name, size].append(by_size[size][name]() * 1e3)
    click.echo(f"{'ms':32}{'small':24}{'large':28}large, over a small JPEG")
    for name in by_size["small"]:
        small, large = (spread(times[name, size], 1) for size in by_size)
        ratios = np.divide(times[name, "large"], times[_BASE, "small"]).tolist()
        click.echo(f"{name:32}{small:24}{large:28}{spread(ratios)}")


if __name__ == "__main__":
    main()
