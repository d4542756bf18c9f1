"""How long a small photo waits while eight clients each send one of 100 megapixels.

Those are made from PHOTO, and kept in FOLDER for the next run.
"""

from __future__ import annotations

import io
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click
import pillow_heif
from PIL import Image

from benchmarks.fixtures.harness import Served, spread
from boxcar.client import wire

_SIZE, _HUGE_CLIENTS = (11584, 8640), 8
_FORMATS: dict[str, dict[str, object]] = {
    "JPEG": {"quality": 95},
    "PNG": {"compress_level": 1},
    "WEBP": {"method": 0},
    "TIFF": {"compression": "jpeg"},
    "GIF": {},
    "AVIF": {"speed": 10},
    "HEIF": {"enc_params": {"preset": "ultrafast"}},
}


def huge_file(photo: Path, file_format: str, folder: Path) -> bytes:
    """A lossless file gets flat blocks, or it would be past the limit in bytes."""
    path = folder / f"huge.{file_format.lower()}"
    if not path.exists():
        pillow_heif.register_heif_opener()
        small, content = Image.open(photo).convert("RGB"), io.BytesIO()
        small = small.quantize() if file_format == "GIF" else small
        how = Image.Resampling["NEAREST" if file_format in ("PNG", "GIF") else "BILINEAR"]
        small.resize(_SIZE, how).save(content, file_format, **_FORMATS[file_format])
        path.write_bytes(content.getvalue())
    return path.read_bytes()


def longest_wait(server: Served, small: bytes, huge: bytes) -> float:
    def send(image: bytes) -> float:
        with closing(wire.HttpConnection(server.address, 600)) as line:
            request = wire.image_request(server.address, "detect", image)
            started = time.perf_counter()
            line.send(request).checked()
            return time.perf_counter() - started

    with ThreadPoolExecutor(_HUGE_CLIENTS) as pool:
        answers, waits = [pool.submit(send, huge) for _ in range(_HUGE_CLIENTS)], []
        while not all(answer.done() for answer in answers):
            waits.append(send(small))
            time.sleep(0.05)
        for answer in answers:
            answer.result()  # each must have been served
    return max(waits)


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--format", "formats", multiple=True, default=list(_FORMATS), show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(model: Path, photo: Path, folder: Path, formats: list[str], rounds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {name: huge_file(photo, name, folder) for name in formats}
    with Served(model) as server:
        for name, huge in files.items():
            waits = [longest_wait(server, photo.read_bytes(), huge) for _ in range(rounds)]
            click.echo(f"{name:5}{len(huge) / 1e6:5.1f} MB; the longest wait, s: {spread(waits)}")


if __name__ == "__main__":
    main()
