"""What one core of pre- and post-processing sustains, against JPEG decoding alone.

The whole server is held to one core, and the client to another. The detector is a graph that
returns the candidates which MODEL finds in a typical one of the images, so NMS has real work.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click
import cv2
import numpy as np
import onnx_ir as ir
import psutil

import boxcar
from benchmarks.fixtures.harness import Served, jpegs_in, spread
from boxcar.client.wire import image_request
from boxcar.core.contract import BATCH_AXIS, CANDIDATES, PIXELS, STEPS
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import serialised
from boxcar.measure.load import over_http, run_load
from boxcar.repository.store import Repository
from boxcar.steps.preprocess import Preprocessor
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime

_CLIENTS = 16


def make_detector_free(store: Repository, images: list[bytes]) -> None:
    """Adds a version whose graph is a constant."""
    manifest = store.manifest("detect", 1)
    run, preprocess = OnnxRuntime(store.graph("detect", 1), 1), Preprocessor(manifest)
    found = [run(preprocess(image)[PIXELS])[CANDIDATES] for image in images[:31]]
    found.sort(key=lambda rows: (rows[..., 4] >= manifest.defaults.confidence).sum())
    pixels = ir.val(PIXELS, ir.DataType.UINT8, [BATCH_AXIS, "height", "width", 3])
    model = ir.Model(
        ir.Graph([pixels], [], nodes=[], opset_imports={"": 13}, name="free"), ir_version=8
    )
    g = GraphBuilder(model)
    g.output(g.constant(found[len(found) // 2]), CANDIDATES)
    with tempfile.NamedTemporaryFile() as graph:
        Path(graph.name).write_bytes(serialised(model))
        store.add(manifest, Path(graph.name))


def cpu_seconds(server: Served) -> dict[str, float]:
    used: dict[str, float] = defaultdict(float)
    for process in server.descendants():
        command = " ".join(process.cmdline())
        part = next((step for step in STEPS if f"detect_{step}_0" in command), "Triton")
        used[part] += sum(process.cpu_times()[:2])
    return used


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--size", help="For `boxcar build`.")
@click.option("--square", is_flag=True, help="As on a GPU.")
@click.option("--rounds", type=click.IntRange(3), default=7, show_default=True)
@click.option("--requests", default=930, show_default=True, help="In a round.")
def main(
    model: Path, folder: Path, size: str | None, square: bool, rounds: int, requests: int
) -> None:
    images, own = jpegs_in(folder), psutil.Process()
    first, *others = sorted(os.sched_getaffinity(0))
    figures: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        own.cpu_affinity([first])
        boxcar.build(model, root, backend="onnxruntime", device="cpu", size=size, square=square)
        make_detector_free(Repository(root), images)
        with Served("--repository", root) as server:
            sent = [image_request(server.address, "detect", image) for image in images]
            run_load(over_http(server.address, sent), _CLIENTS, requests)
            for _ in range(rounds):
                own.cpu_affinity([first])
                started = time.perf_counter()
                for number in range(requests):
                    cv2.imdecode(np.frombuffer(images[number % len(images)], np.uint8), 1)
                decoding = time.perf_counter() - started
                own.cpu_affinity(others or [first])
                before = cpu_seconds(server)
                load = run_load(over_http(server.address, sent), _CLIENTS, requests)
                if load.errors:
                    raise click.ClickException(load.errors[0])
                used = {part: now - before[part] for part, now in cpu_seconds(server).items()}
                for part, seconds in {"decoding alone": decoding, **used}.items():
                    figures[f"ms an image: {part}"].append(seconds / requests * 1e3)
                steps = used["preprocess"] + used["postprocess"]
                figures["against decoding: the two steps"].append(decoding / steps)
                figures["against decoding: the whole server"].append(decoding / load.seconds)
                figures["images a second: the whole server"].append(load.rate)
    for name, values in figures.items():
        click.echo(f"{name:40}{spread(values)}")


if __name__ == "__main__":
    main()
