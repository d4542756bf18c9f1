"""Measures `boxcar detect`: its speed beside a bare client's, its memory, and what --tile gains."""

import json
import statistics
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import psutil
from PIL import Image

from benchmarks.fixtures.harness import BOXCAR, Served, jpegs_in
from boxcar.client.wire import image_request
from boxcar.measure.load import over_http, run_load

_CELL, _GRID = 640, 4


def copies(folder: Path, images: list[bytes], count: int) -> Path:
    """Fills a folder with hard links to the images, which count as different files."""
    folder.mkdir()
    for number in range(count):
        path = folder / f"{number:06d}.jpg"
        if number < len(images):
            path.write_bytes(images[number])
        else:
            path.hardlink_to(folder / f"{number % len(images):06d}.jpg")
    return folder


def detected(url: str, folder: Path) -> tuple[float, float]:
    """Images a second, and peak resident MiB."""
    metrics = folder / "metrics.json"
    outputs = [f"--jsonl={folder}/out.jsonl", f"--coco={folder}/out.json", f"--metrics={metrics}"]
    process = psutil.Popen(
        [*BOXCAR, "detect", str(folder), f"--url={url}", *outputs], stderr=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
            process.wait(0.1)
    return json.loads(metrics.read_text())["images_per_second"], peak / 2**20


def write_mosaics(annotations: Path, images: Path, folder: Path) -> Path:
    """Writes mosaics and their annotations. Each image keeps its size, in a cell of its own."""
    source = json.loads(annotations.read_text())
    places: dict[Any, tuple[int, int, int]] = {}
    sheets = []
    for number in range(len(source["images"]) // _GRID**2):
        sheet = Image.new("RGB", (_CELL * _GRID,) * 2, (114, 114, 114))
        for cell, image in enumerate(source["images"][number * _GRID**2 :][: _GRID**2]):
            left, top = cell % _GRID * _CELL, cell // _GRID * _CELL
            sheet.paste(Image.open(images / image["file_name"]), (left, top))
            places[image["id"]] = (number, left, top)
        sheet.save(folder / f"{number}.jpg", quality=95)
        sheets.append({"id": number, "file_name": f"{number}.jpg"})
    moved = []
    for box in (box for box in source["annotations"] if box["image_id"] in places):
        number, left, top = places[box["image_id"]]
        x, y, width, height = box["bbox"]
        moved.append(box | {"image_id": number, "bbox": [x + left, y + top, width, height]})
    (folder / "mosaics.json").write_text(
        json.dumps(source | {"images": sheets, "annotations": moved})
    )
    return folder / "mosaics.json"


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--annotations", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(["speed", "memory", "tiles"]))
def main(model: Path, annotations: Path, folder: Path, parts: tuple[str, ...]) -> None:
    images = jpegs_in(folder)
    with tempfile.TemporaryDirectory() as name, Served(model) as server:
        scratch = Path(name)
        if "speed" in parts or not parts:
            bare = over_http(
                server.address, [image_request(server.address, "detect", i) for i in images]
            )
            few = copies(scratch / "few", images, 4 * len(images))
            run_load(bare, 16, len(images))
            ratios = [
                detected(server.url, few)[0] / run_load(bare, 16, 4 * len(images)).rate
                for _ in range(7)
            ]
            click.echo(
                f"speed: {statistics.median(ratios):.2f} of a bare client's "
                f"({min(ratios):.2f} to {max(ratios):.2f})"
            )
        for count in (2000, 20_000) if "memory" in parts or not parts else ():
            peak = detected(server.url, copies(scratch / str(count), images, count))[1]
            click.echo(f"memory: {peak:.1f} MiB for {count} files")
        if "tiles" in parts or not parts:
            mosaics = write_mosaics(annotations, folder, scratch)
            command = [
                *BOXCAR,
                "eval",
                f"--url={server.url}",
                f"--annotations={mosaics}",
                f"--images={scratch}",
                "--json",
            ]
            for flags in ([], ["--tile=416"], ["--tile=640"], ["--tile=1000"]):
                printed = subprocess.run([*command, *flags], capture_output=True, check=True).stdout
                click.echo(
                    f"mosaics {' '.join(flags)}: AP {json.loads(printed)['models'][0]['AP']}"
                )


if __name__ == "__main__":
    main()
