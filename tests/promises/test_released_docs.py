"""A program that follows the last release's docs keeps working. They come from git history."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import click
import pytest

import boxcar
from boxcar import cli
from boxcar.build.contract_file import read_contract
from boxcar.streams.streams_file import StreamsFile

from tests.support import tiny_tasks
from tests.support.gateways import serving
from tests.support.project import CHANGED_SINCE_THE_RELEASE, CPU, RELEASE, ROOT, missing
from tests.support.scenes import scene

COMMANDS = {name: cli.boxcar.get_command(None, name) for name in cli.boxcar.list_commands(None)}
# Those of pip, Docker, an exporter, pytest, Triton and click.
OTHERS_FLAGS = {"--constraint", "--profile", "--end2end", "--boxcar-url", "--boxcar-save-baselines"}
OTHERS_FLAGS |= {"--http-address", "--help"}


@pytest.fixture(scope="module")
def pages(program):
    command = [program("git"), "-C", ROOT, "archive", RELEASE, "README.md", "docs"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        missing(f"needs the commit {RELEASE}; a shallow clone can `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        names = [name for name in files.getnames() if name.endswith(".md")]
        return {name: files.extractfile(name).read().decode() for name in names}


def blocks(page, kind=r"\w+"):
    return re.findall(rf"^```{kind}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def test_every_command_line_parses(pages):
    scripts = "".join(block for page in pages.values() for block in blocks(page, "sh"))
    lines = re.findall(r"^(?:\S+=\S+ |tools/)?boxcar (.*)", scripts.replace("\\\n", ""), re.M)
    assert len(lines) > 40
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        COMMANDS[name].make_parser(click.Context(COMMANDS[name])).parse_args(arguments)


def test_every_flag_exists(pages):
    named = {flag for page in pages.values() for flag in re.findall(r"`(--[\w-]*\w)[` ]", page)}
    options = (option for command in COMMANDS.values() for option in command.params)
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert named - flags == OTHERS_FLAGS


def test_the_python_names_exist(pages):
    names = re.findall(
        r"`(?:with )?boxcar\.([A-Za-z]+)[`(]|\| `(\w+Error)`", pages["docs/client.md"]
    )
    assert {module or error for module, error in names} <= set(boxcar.__all__)
    for method in re.findall(r"`(to_\w+|draw)\(", pages["docs/client.md"]):
        assert callable(getattr(boxcar.Detections, method))


def test_the_recipes_are_those_that_are_run_today(pages):
    """`test_recipes.py` runs the released form of those that have changed."""
    run, changed = "(?:sh|yaml)", set()
    for name in (name for name in pages if name.startswith("docs/recipes/")):
        if blocks(pages[name], run) != blocks((ROOT / name).read_text(), run):
            changed.add(Path(name).stem)
    assert changed == set(CHANGED_SINCE_THE_RELEASE)


def test_the_streams_files_and_contracts_open(pages, tmp_path, monkeypatch):
    monkeypatch.setenv("GATE_PASSWORD", "secret")
    file = tmp_path / "example.yaml"
    for block in blocks(pages["docs/contracts.md"], "yaml"):
        file.write_text(block)
        assert read_contract(file).boxes
    for page in ("streams", "zones", "collecting"):
        for block in blocks(pages[f"docs/{page}.md"], "yaml"):
            settings = [f"- id: a\n  source: 0\n  {line}" for line in block.splitlines()]
            for text in [block] if "source:" in block else settings:
                file.write_text(text)
                assert len(StreamsFile.read(file).streams) == 1


@pytest.fixture(scope="module")
def run_example(triton, tmp_path_factory):
    """Runs an example against today's server, with the files and the names that it expects."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "labels.txt").write_text("person\ncat\ncar")
    model, root = tiny_tasks.segment(folder / "m.onnx"), folder / "models"
    for name in ("detect", "cars"):
        boxcar.build(model, root, name=name, labels=folder / "labels.txt", **CPU)
    scene().save(folder / "photo.jpg", quality=100, subsampling=0)
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(folder / "photo.jpg", folder / name)
    camera = "127.0.0.1:9"
    with serving(root, folder, [{"id": "gate", "source": f"rtsp://{camera}/main"}]) as gateway:

        def run(interpreter, example):
            example = example.replace("127.0.0.1:8000", gateway.served.address.authority)
            example = example.replace("http://127.0.0.1:5000", gateway.url)
            command = [*interpreter, example.replace("192.0.2.11", camera)]
            where = {"cwd": folder, "env": os.environ | {"no_proxy": "*"}}
            return subprocess.check_output(command, text=True, **where)

        yield run


def test_the_python_examples_run(pages, run_example):
    python = [sys.executable, "-c"]
    (plain,), (client,), (masks,) = (
        blocks(pages[f"docs/{page}.md"], "python") for page in ("api", "client", "tasks")
    )
    assert "b'person' b'car'" in run_example(python, plain)
    assert run_example(python, client).count("'label': 'person'") == 2
    start = 'import boxcar; client = boxcar.Client("127.0.0.1:8000")\n'
    assert run_example(python, f"{start}{masks}print(found.mask(0).any())") == "True\n"


@pytest.mark.parametrize("page", ["README.md", "docs/gateway.md", "docs/streams.md"])
def test_the_curl_examples_run(page, pages, run_example, program):
    curl = f'curl() {{ {program("curl")} --fail --silent --show-error "$@"; }}\n'
    scripts = [block for block in blocks(pages[page], "sh") if "curl " in block]
    printed = run_example(["bash", "-eo", "pipefail", "-c"], curl + "".join(scripts))
    assert ('"paused": true' if "streams" in page else '"person"') in printed
