"""Measures the ensemble against its limit: a loop that only decodes JPEGs and runs the bare model.

The loop runs the export as it came, on ready tensors of the shapes that the ensemble uses, in one
process a core for throughput and on all cores for latency. It uses whichever of ONNX
Runtime and OpenVINO is faster. Each round of it is followed by the same images through the server.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np

import boxcar
from boxcar.apps.load import over_http, run_load
from boxcar.apps.machine import describe_machine
from boxcar.apps.wire import image_request
from boxcar.core.arrays import Array
from boxcar.core.cores import usable_cores
from boxcar.core.geometry import Resize
from boxcar.repository.store import Repository
from boxcar.steps.runtimes import import_openvino
from tools.harness import Served, jpegs_in

RUNTIMES = ("onnxruntime", "openvino")
_LONE_IMAGES = 40
_SPIN_DOWN_SECONDS = 0.1  # the bare runtimes' threads spin on after their last run


def bare_runtime(name: str, model: Path, threads: int) -> Callable[[Array], object]:
    if name == "openvino":
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        compiled = import_openvino().Core().compile_model(str(model), "CPU", settings)
        request = compiled.create_infer_request()
        return lambda tensor: request.infer([tensor], share_inputs=True, share_outputs=True)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(model), options)
    port = session.get_inputs()[0].name
    return lambda tensor: session.run(None, {port: tensor})


def loop(jobs: Connection, model: Path, images: list[bytes], resize: Resize, threads: int) -> None:
    cv2.setNumThreads(1)
    runtimes = {name: bare_runtime(name, model, threads) for name in RUNTIMES}
    encoded = [np.frombuffer(image, np.uint8) for image in images]
    by_shape: dict[tuple[int, ...], Array] = {}
    tensors = []
    for data in encoded:
        height, width = np.shape(cv2.imdecode(data, cv2.IMREAD_COLOR))[:2]
        placed = resize.place(width, height)
        shape = (1, 3, placed.canvas_height, placed.canvas_width)
        tensors.append(
            by_shape.setdefault(shape, np.random.default_rng(0).random(shape, np.float32))
        )
    while True:
        try:
            name, numbers = jobs.recv()
        except EOFError:
            return
        seconds = []
        for number in numbers:
            started = time.perf_counter()
            cv2.imdecode(encoded[number % len(images)], cv2.IMREAD_COLOR)
            runtimes[name](tensors[number % len(images)])
            seconds.append(time.perf_counter() - started)
        jobs.send(seconds)


class Limit:
    def __init__(self, model: Path, images: list[bytes], resize: Resize) -> None:
        def start(threads: int) -> Connection:
            ours, theirs = multiprocessing.Pipe()
            arguments = (theirs, model, images, resize, threads)
            multiprocessing.get_context("spawn").Process(
                target=loop, args=arguments, daemon=True
            ).start()
            return ours

        self._one_a_core = [start(1) for _ in range(usable_cores())]
        self._all_cores = start(usable_cores())

    def rate(self, runtime: str, numbers: range) -> float:
        for index, worker in enumerate(self._one_a_core):
            worker.send((runtime, numbers[index :: len(self._one_a_core)]))
        return sum(1 / statistics.mean(worker.recv()) for worker in self._one_a_core)

    def latency(self, runtime: str, numbers: range) -> float:
        self._all_cores.send((runtime, numbers))
        seconds: list[float] = self._all_cores.recv()
        time.sleep(_SPIN_DOWN_SECONDS)
        return statistics.median(seconds)


def spread(values: Sequence[float]) -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:.2f} (quartiles {low:.2f} to {high:.2f})"


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(2), default=21, show_default=True)
@click.option("--requests", default=310, show_default=True, help="In a round.")
@click.option("--clients", default=16, show_default=True)
@click.option("--json", "report", type=click.Path(path_type=Path), help="Keep every round here.")
def main(
    model: Path, folder: Path, rounds: int, requests: int, clients: int, report: Path | None
) -> None:
    images, every = jpegs_in(folder), range(requests)
    with (
        tempfile.TemporaryDirectory() as root,
        Served("--repository", boxcar.build(model, root)) as server,
    ):
        manifest = Repository(root).manifest("detect", 1)
        limit = Limit(model, images, manifest.resize)
        connect = over_http(
            server.address, [image_request(server.address, "detect", i) for i in images]
        )
        run_load(connect, clients, requests)
        trials = [(limit.rate(name, every), name) for _ in range(3) for name in RUNTIMES]
        for_rate = max(trials)[1]
        for_latency = min(
            (limit.latency(name, every), name) for _ in range(2) for name in RUNTIMES
        )[1]

        results: list[dict[str, Any]] = []
        for number in range(rounds):
            lone = range(number * _LONE_IMAGES, (number + 1) * _LONE_IMAGES)
            limit_rate, saturated = (
                limit.rate(for_rate, every),
                run_load(connect, clients, requests),
            )
            limit_latency = limit.latency(for_latency, lone)
            alone = run_load(connect, 1, len(lone), lone.start)
            if errors := saturated.errors + alone.errors:
                raise click.ClickException(f"{len(errors)} requests failed: {errors[0]}")
            results.append(
                {
                    "limit_rate": limit_rate,
                    "rate": saturated.rate,
                    "limit_ms": limit_latency * 1e3,
                    "ms": statistics.median(alone.latencies) * 1e3,
                    "memory_mib": server.memory_mib(),
                }
            )

    def median(key: str) -> float:
        return float(statistics.median(result[key] for result in results))

    memory = [result["memory_mib"] for result in results]
    click.echo(
        f"ensemble on {manifest.backend}; limit on {for_rate}, and {for_latency} for latency\n"
        f"throughput  {spread([r['rate'] / r['limit_rate'] for r in results])} of the limit: "
        f"{median('rate'):.0f} against {median('limit_rate'):.0f} images a second\n"
        f"latency     {spread([r['ms'] / r['limit_ms'] for r in results])} of the limit: "
        f"{median('ms'):.1f} against {median('limit_ms'):.1f} ms\n"
        f"memory      {memory[0]:.0f} MiB after the first round, {memory[-1]:.0f} after "
        f"{(rounds - 1) * (requests + _LONE_IMAGES)} more requests, {max(memory):.0f} at most"
    )
    if report:
        stored = {"format_version": 1, "machine": describe_machine(), "rounds": results}
        report.write_text(json.dumps(stored, indent=1))


if __name__ == "__main__":
    main()
