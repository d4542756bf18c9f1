"""Exports datasets with `boxcar detect`, and counts what Datumaro and Ultralytics read back."""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.fixtures.harness import BOXCAR, Served

_READER = Path(__file__).parents[1] / "peers/open_dataset.py"
_PIXELS = 0.05
_existing = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("model", type=_existing)
@click.argument("inputs", nargs=-1, required=True, type=_existing)
@click.option("--datumaro", required=True, type=_existing, help="A Python that has it.")
@click.option("--ultralytics", required=True, type=_existing, help="A Python that has it.")
def main(model: Path, inputs: tuple[Path, ...], datumaro: Path, ultralytics: Path) -> None:
    readers = {
        "coco": {"datumaro": datumaro},
        "yolo": {"datumaro": datumaro, "ultralytics": ultralytics},
    }
    with tempfile.TemporaryDirectory() as scratch, Served(model) as server:
        for kind, pythons in readers.items():
            folder, moved = Path(scratch, kind), Path(scratch, f"moved {kind}")
            flags = ["--url", server.url, "--json", "--every=10", f"--dataset-format={kind}"]
            command = [*BOXCAR, "detect", *map(str, inputs), *flags, f"--dataset={folder}"]
            records = [r for r in json.loads(subprocess.check_output(command)) if "picture" in r]
            folder.rename(moved)
            for name, python in pythons.items():
                printed = subprocess.check_output([python, _READER, name, moved])
                classes, read = json.loads(printed.splitlines()[-1])
                same = sum(
                    any(
                        label == found["label"] and np.allclose(box, found["box"], atol=_PIXELS)
                        for label, *box in read.get(Path(record["picture"]).stem, ())
                    )
                    for record in records
                    for found in record["detections"]
                )
                written = sum(len(record["detections"]) for record in records)
                click.echo(
                    f"{kind} in {name}: {len(read)} of {len(records)} pictures, {len(classes)} "
                    f"classes, {sum(map(len, read.values()))} boxes, {same} of {written} the same"
                )


if __name__ == "__main__":
    main()
