"""Compares boxcar with transformers behind LitServe, on OWL-ViT with 16 clients and 20 phrases.

The phrases are the commonest annotated classes. The peer keeps its best setting in each precision.
"""

from __future__ import annotations

import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.harness import spread
from benchmarks.peers import contenders
from benchmarks.speed.against_peers import (
    Start,
    Workload,
    average_precision,
    peer_python,
    python_option,
    tuned,
)
from boxcar.build.annotations.coco_file import read_coco
from boxcar.core.cores import usable_cores
from boxcar.core.cpu_features import has_bf16

_MODEL = "google/owlvit-base-patch32"
_CLIENTS, _PHRASES, _CONFIDENCE = 16, 20, 0.1
_PATH = click.Path(exists=True, path_type=Path)


def peer_settings(python: Path, phrases: str, dtype: str) -> dict[str, Start]:
    cores = usable_cores()
    return {
        f"{workers}×{cores // workers} threads, batch {batch}": partial(
            contenders.litserve,
            python,
            "with_transformers",
            (_MODEL, phrases, dtype, cores // workers),
            workers,
            batch,
        )
        for workers, batch in product({cores, 1}, (1, 4))
    }


@click.command(help=__doc__)
@click.option("--images", required=True, type=_PATH, help="A folder of JPEGs.")
@click.option("--annotations", required=True, type=_PATH, help="COCO's JSON for them.")
@click.option("--calibration", type=_PATH, help="Other images, to compare INT8 too.")
@python_option
@click.option("--rounds", type=click.IntRange(3), default=5, show_default=True)
@click.option("--requests", default=32, show_default=True, help="In each round.")
def main(
    images: Path,
    annotations: Path,
    calibration: Path | None,
    python: Path | None,
    rounds: int,
    requests: int,
) -> None:
    counts = Counter(each.name for each in read_coco(annotations, images).objects)
    labels = [name for name, _ in counts.most_common(_PHRASES)]
    phrases, python = ",".join(labels), peer_python(python)
    files = sorted(images.absolute().glob("*.jpg"))
    workload = Workload("images", files[:requests], _CLIENTS)
    dtypes = {"fp32": "float32"} | ({"bf16": "bfloat16"} if has_bf16() else {})
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        starts: dict[str, Start] = {}
        for precision, dtype in dtypes.items():
            settings = peer_settings(python, phrases, dtype)
            best = tuned(settings, [Workload("images", files[:_CLIENTS], _CLIENTS)])["images"]
            starts[f"LitServe {precision} ({best})"] = settings[best]
        peers = list(starts)
        for precision in [*dtypes, *(["int8"] if calibration else [])]:
            root = boxcar.build(
                f"hf:{_MODEL}",
                scratch / precision,
                device="cpu",
                classes=phrases,
                precision=precision,
                calibration=calibration if precision == "int8" else None,
            )
            starts[f"boxcar {precision}"] = partial(contenders.boxcar_server, root)
        running = {name: stack.enter_context(start(_CONFIDENCE)) for name, start in starts.items()}
        rates = {name: list[float]() for name in starts}
        for _, name in product(range(1 + rounds), starts):  # the first round warms up
            rates[name].append(workload.measure(running[name]))
        for name, own in rates.items():
            click.echo(f"{name}: {spread(own[1:])} images a second")
            for peer in peers if name not in peers else ():
                ratios = [a / b for a, b in zip(own[1:], rates[peer][1:], strict=True)]
                click.echo(f"  {spread(ratios)} times {peer}")
        for name in (each for each in starts if each not in peers):
            click.echo(
                f"AP of {name}: {average_precision(starts[name], annotations, images, labels)}"
            )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers are stopped too
    main()
