"""How often the probe's --check is right.

Start it on a quiet machine. MODEL is an ONNX file with free height and width, and IMAGE a photo.
It starts and stops its own busy processes.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.harness import Served, blank_triton, spread
from boxcar.client.address import Endpoints
from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.guard import Guard, Judgement
from boxcar.measure.probe.layers import BLANK_MODEL, ENSEMBLE
from boxcar.measure.probe.run import ProbePlan, endpoints_of

_DELAY_MS, _BUSY_PROCESSES, _SAVING_ATTEMPTS = 0.5, 20, 3
_COME_AND_GO = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    end = time.time() + random.uniform(0.2, 4)
    while time.time() < end:
        pass
    time.sleep(random.uniform(0.2, 4))
"""
_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@contextmanager
def busy_processes() -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _COME_AND_GO]
    with ExitStack() as stack:
        for _ in range(_BUSY_PROCESSES):
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(process.kill)
        yield


@contextmanager
def serving(repository: Path) -> Iterator[Endpoints]:
    with Served("--repository", repository) as served:
        yield endpoints_of(served.url, None)


def saved_baseline(endpoints: Endpoints, plan: ProbePlan, path: Path) -> Baseline:
    for _ in range(_SAVING_ATTEMPTS):
        failures = Guard(save_to=path).run(endpoints, plan).failures
        if not failures:
            return Baseline.read(path)
        click.echo(f"{failures[0]}.", err=True)
    sys.exit("The trials need a quiet machine for their baselines.")


def print_outcomes(kind: str, runs: Sequence[Judgement], *layers: str) -> None:
    click.echo(f"{kind}: {dict(Counter(each.outcome for each in runs))}")
    for layer in layers:
        found = [f for each in runs for f in each.findings if f.layer == layer]
        measures = dict(Counter(f.measure for f in found))
        click.echo(f"  {layer}: {spread([f.slowdown for f in found])} times, by {measures}")
    p50 = statistics.median(each.report.target.figure("p50") for each in runs)
    click.echo(f"  {runs[0].report.target.name}: a median of {p50:.2f} ms")


def blank_trials(scratch: Path, runs: int) -> None:
    """Each run has a fresh server."""
    with blank_triton() as endpoints:
        guard = Guard(saved_baseline(endpoints, ProbePlan(), scratch / "blank.json"))
    for kind, delay_ms in {f"{_DELAY_MS} ms added": _DELAY_MS, "unchanged": 0}.items():
        judged = []
        for _ in range(runs):
            with blank_triton(delay_ms) as endpoints:
                judged.append(guard.run(endpoints, ProbePlan()))
        print_outcomes(f"quiet, blank model, {kind}", judged, BLANK_MODEL)


def detector_trials(scratch: Path, runs: int, model: Path, image: Path, size: int) -> None:
    """The two servers take turns. Neither is the one that the baseline came from."""
    plan = ProbePlan(feed=Feed.of(image))
    roots = {
        kind: boxcar.build(model, scratch / kind, size=side, backend="onnxruntime", device="cpu")
        for kind, side in {"unchanged": size, "fourfold": 2 * size}.items()
    }
    with serving(roots["unchanged"]) as endpoints:
        guard = Guard(saved_baseline(endpoints, plan, scratch / "detector.json"))
    judged: dict[str, list[Judgement]] = {kind: [] for kind in roots}
    with ExitStack() as stack:
        servers = {kind: stack.enter_context(serving(root)) for kind, root in roots.items()}
        with busy_processes():
            for _ in range(runs):
                for kind, endpoints in servers.items():
                    judged[kind].append(guard.run(endpoints, plan))
            refused = Guard(save_to=scratch / "busy.json").run(servers["unchanged"], plan).failures
    for kind, each in judged.items():
        print_outcomes(f"busy, detector, {kind}", each, ENSEMBLE, "detector step")
    click.echo(f"busy, saving a baseline: {'refused' if refused else 'saved'}")


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.argument("image", type=_PATH)
@click.option("--size", default=320, show_default=True, help="The unchanged detector's input.")
@click.option("--runs", type=click.IntRange(1), default=20, show_default=True, help="Of each kind.")
def main(model: Path, image: Path, size: int, runs: int) -> None:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        blank_trials(Path(scratch), runs)
        detector_trials(Path(scratch), runs, model, image, size)
    click.echo(f"That took {(time.monotonic() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
