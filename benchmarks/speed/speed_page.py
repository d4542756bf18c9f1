"""Runs every command that docs/benchmarks/speed.md shows, in its order.

FOLDER holds what the commands name, or links to it: yolo11n.onnx, IMAGES, people.mp4 and so on.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import click

from benchmarks.peers.contenders import ROOT
from boxcar.measure.machine import describe_machine

_COMMAND = re.compile(r"python -m benchmarks ([^`\n]+)")
_NAME_OF_A_FILE = re.compile(r"[A-Z]+|.+\.(onnx|mp4|json)")


def commands_in(page: str) -> list[list[str]]:
    shown = map(shlex.split, dict.fromkeys(_COMMAND.findall(page)))
    return [words for words in shown if words[0] != Path(__file__).stem]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", multiple=True, metavar="NAME", help="Run just this benchmark.")
def main(folder: Path, only: tuple[str, ...]) -> None:
    commands = commands_in((ROOT / "docs/benchmarks/speed.md").read_text(encoding="utf-8"))
    commands = [words for words in commands if not only or words[0] in only]
    values = {word.rpartition("=")[2] for words in commands for word in words}
    files = filter(_NAME_OF_A_FILE.fullmatch, values)
    if missing := sorted(name for name in files if not (folder / name).exists()):
        raise click.UsageError(f"{folder} lacks {', '.join(missing)}.")
    click.echo(describe_machine())
    failed, environment = [], os.environ | {"PYTHONPATH": str(ROOT)}
    for words in commands:
        click.echo(f"\n$ python -m benchmarks {shlex.join(words)}")
        started, command = time.monotonic(), [sys.executable, "-m", "benchmarks", *words]
        if subprocess.run(command, cwd=folder, env=environment).returncode:
            failed.append(words[0])
        click.echo(f"That took {(time.monotonic() - started) / 60:.1f} minutes.")
    if failed:
        raise click.ClickException(f"These failed: {', '.join(failed)}. Repeat one with --only.")


if __name__ == "__main__":
    main()
