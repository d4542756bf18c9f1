"""How often the probe's --check is right."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from benchmarks.fixtures.harness import BOXCAR, blank_triton

_DELAY_MS, _BUSY_PROCESSES = 0.5, 20
_COME_AND_GO = """
import random, time
while True:
    end = time.time() + random.uniform(0.2, 4)
    while time.time() < end:
        pass
    time.sleep(random.uniform(0.2, 4))
"""


@contextmanager
def busy_processes() -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _COME_AND_GO]
    with ExitStack() as stack:
        for _ in range(_BUSY_PROCESSES):
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(process.kill)
        yield


def probed(delay_ms: float, *flags: str) -> Any:
    with blank_triton(delay_ms) as endpoints:
        command = [*BOXCAR, "probe", "--json", f"--url={endpoints.http}", *flags]
        return json.loads(subprocess.run(command, capture_output=True).stdout)


@click.command(help=__doc__)
@click.option("--runs", default=20, show_default=True, help="Of each kind, each on a fresh server.")
def main(runs: int) -> None:
    kinds = {
        "delayed": (_DELAY_MS, False),
        "unchanged": (0, False),
        "unchanged, busy": (0, True),
    }
    with tempfile.TemporaryDirectory() as scratch:
        baseline = Path(scratch, "baseline.json")
        probed(0, f"--save-baseline={baseline}")
        for kind, (delay_ms, busy) in kinds.items():
            with busy_processes() if busy else nullcontext():
                checks = [probed(delay_ms, f"--check={baseline}")["check"] for _ in range(runs)]
            slowdowns = [check["findings"][0]["slowdown"] for check in checks]
            click.echo(
                f"{kind}: {dict(Counter(check['outcome'] for check in checks))}; blank model "
                f"{min(slowdowns):.2f} to {max(slowdowns):.2f}, "
                f"median {statistics.median(slowdowns):.2f}"
            )


if __name__ == "__main__":
    main()
