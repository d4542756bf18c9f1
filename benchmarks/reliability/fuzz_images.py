"""Sends mutated images of every format to a real server, and counts its answers."""

import base64
import io
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks.fixtures.harness import Served, alive
from boxcar.client import wire
from boxcar.vision.images import as_payload
from boxcar.vision.payload import is_image

_MAX_SEED = 100_000
_KINDS: list[tuple[str, str, dict[str, Any]]] = [
    ("JPEG", "RGB", {}),
    ("JPEG", "CMYK", {"progressive": True}),
    ("PNG", "RGBA", {}),
    ("PNG", "P", {"transparency": 0}),
    ("WEBP", "RGB", {}),
    ("BMP", "P", {}),
    ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ("TIFF", "F", {}),
    ("GIF", "P", {}),
    ("AVIF", "RGB", {}),
]


def made_seeds() -> list[bytes]:
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    seeds = [as_payload(picture)]
    for file_format, mode, options in _KINDS:
        buffer = io.BytesIO()
        picture.convert(mode).save(buffer, file_format, exif=exif.tobytes(), **options)
        seeds.append(buffer.getvalue())
    return seeds


def mutations(count: int, more_seeds: Sequence[bytes] = ()) -> Iterator[bytes]:
    seeds, rng = [*made_seeds(), *more_seeds], random.Random(0)
    for _ in range(count):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.choice((1, 1, 2, 8))):
            # Headers are where most of a decoder's decisions are.
            at = rng.randrange(min(len(data), rng.choice((64, 400, len(data)))) or 1)
            length = rng.choice((1, 1, 2, 4, 100))
            fresh = rng.choice((rng.randbytes(length), b"\xff" * length, bytes(length), b""))
            data[at : at + rng.choice((length, length, length, 0, len(data)))] = fresh
        yield base64.b64encode(data) if rng.random() < 0.1 else bytes(data)


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=10_000, show_default=True)
@click.option(
    "--seeds", type=click.Path(exists=True, path_type=Path), help="More images to mutate."
)
def main(model: Path, count: int, seeds: Path | None) -> None:
    files = [path.read_bytes() for path in sorted(seeds.rglob("*.*"))] if seeds else []
    usable = [data for data in files if is_image(data) and len(data) < _MAX_SEED]
    statuses: Counter[int] = Counter()
    with Served(model) as server, closing(wire.HttpConnection(server.address)) as line:
        processes = server.descendants()
        for data in mutations(count, usable):
            reply = line.send(wire.image_request(server.address, "detect", data))
            statuses[reply.status] += 1
            if reply.status not in (200, 400):
                click.echo(f"{bytes(reply.body)!r} for {data[:40]!r}")
        died = len(processes) - len(alive(processes))
    click.echo(f"statuses {dict(statuses)}; {died} processes died")
    if died or statuses.keys() - {200, 400}:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
