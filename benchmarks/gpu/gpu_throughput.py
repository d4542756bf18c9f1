"""What limits a server whose detector is on a GPU. PyTorch stands in for CUDA.

Each --variant is one server. They all start first, and then take turns under load.
"""

from __future__ import annotations

import math
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil
import pynvml
from tabulate import tabulate

import boxcar
from benchmarks.fixtures.harness import Served, alive, jpegs_in, spread
from benchmarks.gpu.stand_in.environment import BACKEND, python_with_stand_in
from benchmarks.overhead.ingress import connect_to
from boxcar.client.address import Address
from boxcar.core.manifest import MANIFEST_FILE, Manifest
from boxcar.measure.load import Load, run_load

_MAX_LOAD_PROCESSES = 4
_STEPS = ("preprocess", "detector", "postprocess")
_ROLES = ("ingress", "tritonserver", *_STEPS)
_EXISTING = click.Path(exists=True, path_type=Path)
_cached_jpegs_in = cache(jpegs_in)


class Sample(NamedTuple):
    rate: float
    latency_ms: float
    batch: float
    gpu_percent: float
    waits_ms: dict[str, float]
    """The mean time that an image waited in each step's queue."""
    cores: dict[str, float]
    """The cores that each kind of process kept busy."""


def start(model: Path, variant: str, python: Path, folder: Path) -> Served:
    """Serves the model with the variant's flags, variables and fields of `Batching`."""
    flags, variables, fields = [], {"BOXCAR_CACHE": str(folder / "cache")}, dict[str, Any]()
    for word in variant.split():
        name, _, value = word.partition("=")
        if name.startswith("--"):
            flags.append(word)
        elif name.isupper():
            variables[name] = value
        else:
            fields[name] = int(value)
    root = Path(boxcar.build(model, folder / "models", backend=BACKEND))
    for path in root.rglob(MANIFEST_FILE):  # no flag sets the first and last step's instances
        manifest = Manifest.read(path.parent)
        replace(manifest, batching=replace(manifest.batching, **fields)).write(path.parent)
    return Served("--repository", root, *flags, python=python, env=os.environ | variables)


def send(address: Address, folder: Path, clients: int, requests: int) -> tuple[Load, float]:
    """Runs in a load process. Returns the load, and the CPU seconds that it cost."""
    connect, before = connect_to(address, _cached_jpegs_in(folder)), time.process_time()
    load = run_load(connect, clients, requests)
    if load.errors:
        raise click.ClickException(load.errors[0])
    return load, time.process_time() - before


def cpu_seconds(served: Served) -> dict[str, float]:
    seconds = defaultdict[str, float](float)
    for process in alive(served.descendants()):
        seconds[role_of(process)] += sum(process.cpu_times()[:2])
    return seconds


def role_of(process: psutil.Process) -> str:
    if process.name() == "tritonserver":
        return "tritonserver"
    command = " ".join(process.cmdline())
    named = re.search(r"(?:boxcar\.|detect_)(ingress|preprocess|detector|postprocess)", command)
    return named[1] if named else "other"


def batches(served: Served) -> float:
    return served.metric("nv_inference_exec_count", 'model="detect_detector"')


def queued_ms(served: Served) -> dict[str, float]:
    name = "nv_inference_queue_duration_us"
    return {step: served.metric(name, f'model="detect_{step}"') / 1e3 for step in _STEPS}


def gpu_percent_during(futures: Sequence[Future[Any]]) -> float:
    """The share of the time in which the first GPU ran a kernel, as NVML gives it."""
    gpu, readings = pynvml.nvmlDeviceGetHandleByIndex(0), []
    while wait(futures, timeout=0.2).not_done:
        readings.append(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu)
    return float(statistics.median(readings)) if readings else math.nan


def measure(
    pool: Executor, served: Served, address: Address, folder: Path, clients: int, requests: int
) -> Sample:
    processes = min(clients, _MAX_LOAD_PROCESSES)
    share = (address, folder, clients // processes, requests // processes)
    batches_before, queued_before = batches(served), queued_ms(served)
    cpu_before = cpu_seconds(served)
    futures = [pool.submit(send, *share) for _ in range(processes)]
    gpu_percent = gpu_percent_during(futures)
    loads, load_seconds = zip(*(future.result() for future in futures), strict=True)
    cpu_after, queued_after = cpu_seconds(served), queued_ms(served)
    seconds = max(load.seconds for load in loads)
    latencies = [latency for load in loads for latency in load.latencies]
    return Sample(
        rate=len(latencies) / seconds,
        latency_ms=1e3 * statistics.median(latencies),
        batch=len(latencies) / (batches(served) - batches_before),
        gpu_percent=gpu_percent,
        waits_ms={
            step: (queued_after[step] - queued_before[step]) / len(latencies) for step in _STEPS
        },
        cores={role: (cpu_after[role] - cpu_before[role]) / seconds for role in _ROLES}
        | {"load": sum(load_seconds) / seconds},
    )


def medians(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(row[key] for row in rows) for key in rows[0]}


def summary(samples: Sequence[Sample]) -> dict[str, object]:
    waits = medians([each.waits_ms for each in samples])
    return {
        "images/s": spread([each.rate for each in samples], 0),
        "p50 ms": statistics.median(each.latency_ms for each in samples),
        "batch": statistics.median(each.batch for each in samples),
        "GPU %": statistics.median(each.gpu_percent for each in samples),
        "steps' queues, ms": ", ".join(f"{each:.1f}" for each in waits.values()),
        **medians([each.cores for each in samples]),
    }


def compare(
    pool: Executor,
    servers: Mapping[str, Served],
    protocols: Sequence[str],
    folder: Path,
    clients: int,
    rounds: int,
    seconds: float,
) -> list[dict[str, object]]:
    """A row for each protocol and variant. Each turn's figures go to stderr as it ends."""
    samples = defaultdict[tuple[str, str], list[Sample]](list)
    # The first round warms up, and sizes the next.
    for turn, protocol, variant in product(range(1 + rounds), protocols, servers):
        served, earlier = servers[variant], samples[protocol, variant]
        address = served.grpc_address if protocol == "grpc" else served.address
        requests = round(seconds * earlier[-1].rate) if earlier else 12 * clients
        sample = measure(pool, served, address, folder, clients, max(requests, clients))
        earlier.append(sample)
        figures = tabulate([summary([sample]).values()], tablefmt="plain", floatfmt=".1f")
        click.echo(f"round {turn}, {protocol}, {variant!r}: {figures}", err=True)
    return [
        {"protocol": protocol, "variant": variant} | summary(each[1:])
        for (protocol, variant), each in samples.items()
    ]


@click.command(help=__doc__)
@click.argument("model", type=_EXISTING)
@click.option("--images", "folder", required=True, type=_EXISTING)
@click.option(
    "--variant",
    "variants",
    multiple=True,
    default=["", "--direct"],
    help="Flags, variables and fields of `Batching`, such as '--direct preprocess_instances=8'.",
)
@click.option("--clients", "client_counts", type=int, multiple=True, default=[96, 1])
@click.option("--protocol", "protocols", multiple=True, default=["http", "grpc"])
@click.option("--rounds", default=3, show_default=True)
@click.option("--seconds", default=2.0, show_default=True, help="The length of each turn.")
def main(
    model: Path,
    folder: Path,
    variants: Sequence[str],
    client_counts: Sequence[int],
    protocols: Sequence[str],
    rounds: int,
    seconds: float,
) -> None:
    pynvml.nvmlInit()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        python = python_with_stand_in(scratch / "venv")

        def started(variant: str) -> Served:
            own = scratch / str(variants.index(variant))
            return stack.enter_context(start(model, variant, python, own))

        with ThreadPoolExecutor(len(variants)) as threads:
            servers = dict(zip(variants, threads.map(started, variants), strict=True))
        # Several processes send, so that one interpreter's lock is not the limit.
        spawning = multiprocessing.get_context("spawn")
        pool = stack.enter_context(ProcessPoolExecutor(_MAX_LOAD_PROCESSES, spawning))
        click.echo(f"{model.name}. The last six columns are the cores that processes kept busy.")
        for clients in client_counts:
            rows = compare(pool, servers, protocols, folder, clients, rounds, seconds)
            click.echo(f"\nClients: {clients}\n{tabulate(rows, 'keys', floatfmt='.1f')}")


if __name__ == "__main__":
    main()
