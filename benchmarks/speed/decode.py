"""Times preprocessing of a 48-megapixel JPEG beside a full decode, and refusing a huge PNG."""

import io
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import click
import cv2
import numpy as np
from PIL import Image

from benchmarks.fixtures.harness import Served
from boxcar.client import wire
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.resize import fit


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
def main(model: Path, photo: Path) -> None:
    cv2.setNumThreads(1)
    enlarged = np.asarray(Image.open(photo).convert("RGB").resize((8000, 6000)))
    grain = np.random.default_rng(0).integers(0, 8, enlarged.shape, np.uint8)
    encoded = cv2.imencode(".jpg", cv2.add(enlarged, grain), [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
    data = encoded.tobytes()
    for resize in (Resize("letterbox", 640, 640), Resize("short-side", 800, 800, True, 1, True)):
        ratios = [
            seconds(lambda: fit(decode(data, Limits(), resize), resize))  # noqa: B023
            / seconds(lambda: cv2.imdecode(encoded, cv2.IMREAD_COLOR))
            for _ in range(7)
        ]
        click.echo(
            f"{len(data) / 1e6:.1f} MB, {resize.mode}: "
            f"{statistics.median(ratios):.2f} of a full decode"
        )

    bomb = io.BytesIO()
    Image.new("1", (30_000, 30_000)).save(bomb, "PNG")
    with Served(model) as server, closing(wire.HttpConnection(server.address)) as line:
        request = wire.image_request(server.address, "detect", bomb.getvalue())
        before = server.memory_mib()
        times = [seconds(lambda: line.send(request)) * 1e3 for _ in range(200)]
        click.echo(
            f"{bomb.tell() / 1e3:.0f} kB PNG: status {line.send(request).status} "
            f"in {statistics.median(times):.1f} ms, "
            f"at most {max(times):.1f}; "
            f"memory {before:.0f} MiB before 200 of them, {server.memory_mib():.0f} after"
        )


if __name__ == "__main__":
    main()
