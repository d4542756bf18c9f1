"""The GPU step's boxes in FP32 and FP16, against a reference's. PyTorch stands in for CUDA."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.matching import Row, agreement, overlap_agreement, rows_of
from benchmarks.gpu.stand_in.environment import BACKEND, python_with_stand_in

_CLIENTS = 32
_EXISTING = click.Path(exists=True, path_type=Path)


def boxes_from(served: Served, photos: Sequence[Path]) -> dict[str, list[Row]]:
    """Sends many photos at once, so that they run in batches."""
    with boxcar.Client(served.url) as client, ThreadPoolExecutor(_CLIENTS) as threads:
        found = threads.map(partial(client.detect, confidence=0.2, iou=0.7), photos)
        return {photo.name: rows_of(each) for photo, each in zip(photos, found, strict=True)}


def share(matched: int, total: int) -> str:
    return f"{matched} of {total} ({matched / total:.1%})"


@click.command(help=__doc__)
@click.argument("model", type=_EXISTING)
@click.option("--images", "folder", required=True, type=_EXISTING)
@click.option(
    "--reference",
    type=_EXISTING,
    help="Rows of label, score and box for each image, in JSON.  [default: the CPU's, in a square]",
)
@click.option("--precision", "precisions", multiple=True, default=["fp32", "fp16"])
def main(model: Path, folder: Path, reference: Path | None, precisions: Sequence[str]) -> None:
    photos = sorted(folder.glob("*.jpg"))
    if reference:
        expected = json.loads(reference.read_bytes())
    else:
        with Served(model, "--device=cpu", "--backend=onnxruntime", "--square") as served:
            expected = boxes_from(served, photos)
    with tempfile.TemporaryDirectory() as scratch:
        python = python_with_stand_in(Path(scratch))
        for precision in precisions:
            flags = (f"--backend={BACKEND}", f"--precision={precision}", "--instances=1")
            with Served(model, *flags, python=python) as served:
                found = boxes_from(served, photos)
                check = re.findall(r"Its detections agree .*|\S+ runs with .*", served.log)
            click.echo(f"{model.name} in {precision.upper()}. {' '.join(check)}")
            close = share(*agreement(found, expected, score=0.01, pixels=0.5))
            click.echo(f"  within 0.01 in score and 0.5 pixels: {close}")
            click.echo(f"  at an IoU of 0.8: {share(*overlap_agreement(found, expected))}")


if __name__ == "__main__":
    main()
