"""A server's start: its time, its memory, and the rate of its first hundred photos.

The first photos are slower, as they touch memory for the first time. OpenVINO later compiles more
shapes for requests that come alone, which these figures leave out.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

from benchmarks.fixtures.harness import Served, jpegs_in, spread
from boxcar.client.wire import image_request
from boxcar.core.cores import usable_cores
from boxcar.measure.load import over_http, run_load

_FIRST = 100
_PATH = click.Path(exists=True, path_type=Path)


def measure(root: Path, python: Path, images: list[bytes]) -> dict[str, float]:
    started = time.perf_counter()
    with Served("--repository", root, python=python) as server:
        figures = {"seconds to start": time.perf_counter() - started}
        figures |= {"processes": 1 + len(server.descendants()), "MiB": server.memory_mib()}
        if images:
            requests = [image_request(server.address, "d0", image) for image in images]
            connect, clients = over_http(server.address, requests), 8 * usable_cores()
            first, _, warm = (run_load(connect, clients, _FIRST, start) for start in (0, _FIRST, 0))
            if errors := first.errors + warm.errors:
                raise click.ClickException(errors[0])
            figures["first photos over the same, warm"] = first.rate / warm.rate
            figures["MiB afterwards"] = server.memory_mib()
    return figures


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.option("--images", type=_PATH, help="A folder of JPEGs, for the first hundred.")
@click.option("--detectors", default=1, show_default=True, help="Copies of MODEL to serve.")
@click.option(
    "--build", "flags", multiple=True, metavar="FLAG", help="As --build=--precision=bf16."
)
@click.option("--against", type=_PATH, help="The Python of another boxcar, to take turns with.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(
    model: Path,
    images: Path | None,
    detectors: int,
    flags: tuple[str, ...],
    against: Path | None,
    rounds: int,
) -> None:
    pythons = [Path(sys.executable), *([against.absolute()] if against else [])]
    photos = jpegs_in(images) if images else []
    figures: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in pythons])
    with tempfile.TemporaryDirectory() as folder:
        roots = [Path(folder, str(side)) for side in range(len(pythons))]
        flags = ("--device=cpu", *flags)
        for python, root in zip(pythons, roots, strict=True):
            for number in range(detectors):
                build = ["build", model, f"--repository={root}", f"--name=d{number}", *flags]
                command = [str(part) for part in (python, "-m", "boxcar", *build)]
                if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                    sys.exit(done.stderr.strip())
        for side in [*range(len(pythons))] * rounds:
            for name, value in measure(roots[side], pythons[side], photos).items():
                figures[name][side].append(value)
    for name, (own, *others) in figures.items():
        click.echo(f"{name:34}{spread(own)}")
        for other in others:
            ratios = [a / b for a, b in zip(own, other, strict=True)]
            click.echo(f"  the other: {spread(other)}; this over it: {spread(ratios)}")


if __name__ == "__main__":
    main()
