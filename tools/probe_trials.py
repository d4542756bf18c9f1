"""Tries the probe: its client's cost beside tritonclient's, and how often --check is right."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import tritonclient.grpc
import tritonclient.http

from boxcar.measure.probe.callers import Callers
from boxcar.measure.probe.conditions import PROTOCOLS, Condition
from boxcar.measure.probe.ladder import BlankModel
from tools.harness import BOXCAR, blank_triton

_DELAY_MS = 0.5


def client_costs() -> None:
    with blank_triton() as endpoints, ExitStack() as stack:
        blank = BlankModel(endpoints.http, "blank")
        for protocol in PROTOCOLS:
            grpc = protocol == "grpc"
            triton = tritonclient.grpc if grpc else tritonclient.http
            address = endpoints.grpc if grpc and endpoints.grpc else endpoints.http
            client = stack.enter_context(closing(triton.InferenceServerClient(address.authority)))
            form = {} if grpc else {"binary_data": protocol == "http-binary"}
            tensor = triton.InferInput("INPUT", [1], "BYTES")
            tensor.set_data_from_numpy(np.array([b"x" * 16], object), **form)
            outputs = [triton.InferRequestedOutput("OUTPUT", **form)]
            ours = blank.series(Callers(endpoints, stack), Condition(protocol)).call
            theirs = partial(client.infer, "blank", [tensor], outputs=outputs)
            rounds = [np.divide(_cost(ours), _cost(theirs)) for _ in range(30)]
            cpu, wall = np.median(rounds, axis=0)
            click.echo(
                f"{protocol}: {cpu:.2f} of tritonclient's CPU time, {wall:.2f} of its latency"
            )


def _cost(call: Callable[[], object]) -> tuple[float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(100):
        call()
    return time.process_time() - cpu, time.perf_counter() - wall


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
        os.sched_setaffinity(loop.pid, {min(os.sched_getaffinity(0))})
        try:
            yield
        finally:
            loop.kill()


def probed(delay_ms: float, *flags: str) -> Any:
    with blank_triton(delay_ms) as endpoints:
        command = [*BOXCAR, "probe", "--json", f"--url={endpoints.http}", *flags]
        return json.loads(subprocess.run(command, capture_output=True).stdout)


@click.command(help=__doc__)
@click.option("--runs", default=20, show_default=True, help="Of each kind, each on a fresh server.")
def main(runs: int) -> None:
    client_costs()
    kinds = {
        "delayed": (_DELAY_MS, False),
        "unchanged": (0, False),
        "unchanged, busy core": (0, True),
    }
    with tempfile.TemporaryDirectory() as scratch:
        baseline = Path(scratch, "baseline.json")
        probed(0, f"--save-baseline={baseline}")
        for kind, (delay_ms, busy) in kinds.items():
            with busy_core() if busy else nullcontext():
                checks = [probed(delay_ms, f"--check={baseline}")["check"] for _ in range(runs)]
            slowdowns = [check["findings"][0]["slowdown"] for check in checks]
            click.echo(
                f"{kind}: {dict(Counter(check['outcome'] for check in checks))}; blank model "
                f"{min(slowdowns):.2f} to {max(slowdowns):.2f}, "
                f"median {statistics.median(slowdowns):.2f}"
            )


if __name__ == "__main__":
    main()
