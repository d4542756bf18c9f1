"""Replays Dockerfile.cpu without Docker, in a new virtual environment, and sends it a photo.

It runs the file's own COPY, pip, ENV, ENTRYPOINT, CMD and HEALTHCHECK, with its paths moved to a
temporary folder and its ports to free local ones. The base image and the user are not replayed.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import click
from benchmarks.fixtures.harness import ANY_PORTS

import boxcar

ROOT = Path(__file__).parent.parent


def copy_context(target: Path) -> Path:
    """What .dockerignore lets through."""
    target.mkdir(exist_ok=True)
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target / name)
        else:
            shutil.copy(ROOT / name, target)
    return target


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, resolve_path=True))
@click.argument("photo", type=click.Path(exists=True))
@click.option(
    "--python", default="python3.12", show_default=True, help="In the base image's place."
)
def main(model: str, photo: str, python: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        text = (ROOT / "Dockerfile.cpu").read_text()
        text = text.replace("/opt/", f"{scratch}/").replace("=/cache", f"={scratch}/cache")

        def step(pattern: str) -> str:
            return str(re.findall(f"^{pattern}", text, re.MULTILINE)[0])

        copy_context(Path(step(r"COPY \. (.+)")))
        subprocess.run([python, "-m", "venv", f"{scratch}/venv"], check=True)
        environment = os.environ | dict(pair.split("=") for pair in step("ENV (.+)").split())
        environment |= {"PATH": f"{scratch}/venv/bin:/usr/bin:/bin", "PYTHONPATH": ""}
        environment |= {"BOXCAR_MODEL": model}
        subprocess.run(step("RUN (.* pip .*)") + " -q", shell=True, env=environment, check=True)

        command = [*json.loads(step("ENTRYPOINT (.+)")), *json.loads(step("CMD (.+)"))]
        command += ["--json", "--host=127.0.0.1", *ANY_PORTS]
        with subprocess.Popen(command, env=environment, cwd="/", stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout is not None
                url = json.loads(server.stdout.readline())["url"]
                health = json.loads(step("HEALTHCHECK .* CMD (.+)"))
                subprocess.run(health, env=environment | {"BOXCAR_URL": url}, check=True)
                click.echo(f"Found: {', '.join(boxcar.Client(url).detect(photo).labels)}")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
