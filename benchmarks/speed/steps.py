"""The CPU time that the whole server takes for an image, against a minimal ensemble.

Each is held to one core, and the client to another. The detector is a graph that returns the
candidates which MODEL finds in a typical one of the images, so NMS has real work. The minimal
ensemble runs twice: plain, and with its first and last step batching as boxcar's do.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np
import onnx_ir as ir
import psutil

import boxcar
from benchmarks.fixtures.harness import Served, jpegs_in, spread
from benchmarks.peers.contenders import ROOT
from boxcar.client.address import Address
from boxcar.client.wire import image_request
from boxcar.core.arrays import Array
from boxcar.core.contract import (
    BATCH_AXIS,
    CANDIDATES,
    DETECTOR_TIMES,
    PIXELS,
    PREPROCESS_TIMES,
    STEPS,
    TIMING,
)
from boxcar.core.files import sha256_of
from boxcar.core.manifest import Manifest
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import serialised
from boxcar.measure.load import over_http, run_load
from boxcar.repository import configs
from boxcar.repository.store import Repository
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror
from boxcar.server.private import private_triton
from boxcar.steps.preprocess import Preprocessor
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime

_CLIENTS = 16
_MINIMAL = {"minimal": False, "minimal, batched": True}
_TIMES = (PREPROCESS_TIMES, DETECTOR_TIMES, TIMING)


def make_detector_free(store: Repository, images: list[bytes]) -> Array:
    """Adds a version whose graph is a constant, and returns that."""
    manifest = store.manifest("detect", 1)
    run, preprocess = OnnxRuntime(store.graph("detect", 1), 1), Preprocessor(manifest)
    floor = manifest.defaults.confidence
    found = [run(preprocess(image)[PIXELS], floor)[CANDIDATES] for image in images[:31]]
    typical = sorted(found, key=lambda rows: (rows[..., 4] >= floor).sum())[len(found) // 2]
    pixels = ir.val(PIXELS, ir.DataType.UINT8, [BATCH_AXIS, "height", "width", 3])
    model = ir.Model(
        ir.Graph([pixels], [], nodes=[], opset_imports={"": 13}, name="free"), ir_version=8
    )
    g = GraphBuilder(model)
    g.output(g.constant(typical), CANDIDATES)
    with tempfile.NamedTemporaryFile() as file:
        (graph := Path(file.name)).write_bytes(serialised(model))
        store.add(replace(manifest, graph_sha256=sha256_of(graph)), graph)
    return typical


@contextmanager
def minimal_ensemble(manifest: Manifest, candidates: Array, batched: bool) -> Iterator[Address]:
    """A bare Triton with boxcar's own configs, without their times, around minimal steps."""
    resize = manifest.resize
    settings = {
        "side": resize.width,
        "stride": resize.stride if resize.rectangular else resize.width,
        "labels": manifest.labels,
        "candidates": candidates.tolist(),
    }

    def fill(_: object, mirror: Mirror) -> None:
        plain = list(map(configs.without_queue_limit, configs.detector_configs(manifest, 1)))
        for config in configs.behind_ingress(plain) if batched else plain:
            for ports in (config.input, config.output):
                for port in [each for each in ports if each.name in _TIMES]:
                    ports.remove(port)
            for step in config.ensemble_scheduling.step:
                for name in _TIMES:
                    step.input_map.pop(name, None)
                    step.output_map.pop(name, None)
            (folder := mirror.root / config.name / "1").mkdir(parents=True)
            (folder.parent / configs.CONFIG_FILE).write_text(configs.config_text(config))
            (folder / "settings.json").write_text(json.dumps(settings))
            shutil.copyfile(ROOT / "benchmarks/peers/minimal_steps.py", folder / "model.py")

    with private_triton(Installation.find(), fill) as triton:
        yield triton.http


def cpu_seconds(processes: Iterable[psutil.Process]) -> dict[str, float]:
    names = {f"detect_{step}_0": step for step in STEPS}
    names |= {"boxcar.ingress": "ingress", "boxcar serve": "supervisor"}
    used: dict[str, float] = defaultdict(float)
    for process in processes:
        command = " ".join(process.cmdline())
        part = next((name for mark, name in names.items() if mark in command), "Triton")
        used[part] += sum(process.cpu_times()[:2])
    return used


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--size", help="For `boxcar build`.")
@click.option("--square", is_flag=True, help="As on a GPU.")
@click.option("--rounds", type=click.IntRange(3), default=7, show_default=True)
@click.option("--requests", default=465, show_default=True, help="In a round.")
def main(
    model: Path, folder: Path, size: str | None, square: bool, rounds: int, requests: int
) -> None:
    images, own = jpegs_in(folder), psutil.Process()
    first, *others = sorted(os.sched_getaffinity(0))
    figures: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        own.cpu_affinity([first])
        root = stack.enter_context(tempfile.TemporaryDirectory())
        boxcar.build(model, root, backend="onnxruntime", device="cpu", size=size, square=square)
        candidates = make_detector_free(store := Repository(root), images)
        server = stack.enter_context(Served("--repository", root))
        servers = {"boxcar": (server.address, set(own.children(recursive=True)))}
        for name, batched in _MINIMAL.items():
            earlier = own.children(recursive=True)
            minimal = minimal_ensemble(store.manifest("detect", 1), candidates, batched)
            address = stack.enter_context(minimal)
            servers[name] = address, set(own.children(recursive=True)).difference(earlier)
        own.cpu_affinity(others or [first])
        for _ in range(rounds + 1):
            started = time.perf_counter()
            for image in images:
                cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB)
            figures["JPEG decoding alone"].append(
                (time.perf_counter() - started) / len(images) * 1e3
            )
            for name, (address, processes) in servers.items():
                sent = [image_request(address, "detect", image) for image in images]
                before = cpu_seconds(processes)
                load = run_load(over_http(address, sent), _CLIENTS, requests)
                if load.errors:
                    raise click.ClickException(load.errors[0])
                used = {part: now - before[part] for part, now in cpu_seconds(processes).items()}
                for part, seconds in {**used, "in all": sum(used.values())}.items():
                    figures[f"{name}: {part}"].append(seconds / requests * 1e3)
                lone = run_load(over_http(address, sent), 1, len(sent))
                figures[f"{name}: a lone client waits"].append(1e3 / lone.rate)
    click.echo("Milliseconds for an image")
    for name, (_, *values) in figures.items():  # the first round warms them
        click.echo(f"  {name:40}{spread(values)}")
    for name in _MINIMAL:
        pairs = zip(figures["boxcar: in all"][1:], figures[f"{name}: in all"][1:], strict=True)
        click.echo(f"boxcar / {name}: {spread([ours / theirs for ours, theirs in pairs])}")


if __name__ == "__main__":
    main()
