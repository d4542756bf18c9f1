"""The peak memory of `boxcar detect` on VIDEO, enlarged to 4K. The server's is left out."""

from __future__ import annotations

import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click

from benchmarks.fixtures.harness import BOXCAR, Served, spread
from benchmarks.fixtures.recordings import enlarged

_PATH = click.Path(exists=True, path_type=Path)


def peak_mib(*arguments: str) -> float:
    """Reads the peak from /proc. The one that `wait` reports includes this process's memory."""
    with subprocess.Popen([*BOXCAR, "detect", *arguments], stderr=subprocess.DEVNULL) as process:
        peak = 0.0
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.05)
    if process.returncode:
        raise click.ClickException("boxcar detect failed.")
    return peak / 1024


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.argument("video", type=_PATH)
@click.option("--frames", default=100, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(model: Path, video: Path, frames: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Served(model) as server:
        large = enlarged(video, Path(folder, "4k.mp4"), 2160, frames)
        usual = (str(large), f"--url={server.url}", f"--jsonl={folder}/found.jsonl")
        for name, flags in {"plain": (), "--annotate": (f"--annotate={folder}/drawn",)}.items():
            peaks = [peak_mib(*usual, *flags) for _ in range(rounds)]
            click.echo(f"{name:12}{spread(peaks, 0)} MiB")


if __name__ == "__main__":
    main()
