"""Prints the public surface of the boxcar that this Python has, a fact a line.

Usage: surface.py MODEL PHOTO VIDEO
"""

import inspect
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock
from urllib.error import HTTPError
from urllib.request import urlopen

import click

import boxcar


def entry_point(group):
    (found,) = distribution("boxcar").entry_points.select(group=group, name="boxcar")
    return found.load()


def command_line():
    with mock.patch.object(click.Command, "main", autospec=True, return_value=0) as main:
        with suppress(SystemExit):
            entry_point("console_scripts")()
        group = main.call_args.args[0]
    context = click.Context(group)
    for name in group.list_commands(context):
        for parameter in group.get_command(context, name).params:
            is_option = isinstance(parameter, click.Option)
            spellings = (*parameter.opts, *parameter.secondary_opts) if is_option else ["ARGUMENT"]
            for spelling in spellings:
                takes = "" if not is_option or parameter.is_flag else " VALUE"
                yield f"flag {name} {spelling}{takes}"
                yield from (
                    f"flag {name} {spelling} {c}" for c in getattr(parameter.type, "choices", ())
                )
            if parameter.envvar:
                yield f"variable {name} {parameter.envvar}"
            if parameter.required:
                yield f"requires {name} {spellings[0]}"


def signature(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        yield f"python {name}({place}{'' if is_variadic else f': {each.name}'})"
        if each.default is not each.empty:
            yield f"python {name}({each.name}={each.default!r})"
        elif not is_variadic:
            yield f"requires python {name}({each.name})"


def members(name, kind):
    special = ("__init__", "__len__", "__getitem__", "__enter__", "__aenter__")
    for member, value in inspect.getmembers(kind):
        if inspect.isfunction(value) and (member in special or not member.startswith("_")):
            yield f"python {'async ' * inspect.iscoroutinefunction(value)}{name}.{member}"
            yield from signature(f"{name}.{member}", value)


def python_interface(model, photo):
    for name in boxcar.__all__:
        value = getattr(boxcar, name)
        yield f"python {name}"
        if inspect.isclass(value):
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-1])
            yield from members(name, value)
        else:
            yield from signature(name, value)
    with boxcar.serve(
        model, backend="onnxruntime", http_port=0, grpc_port=0, metrics_port=0
    ) as server:
        found = boxcar.Client(server.url).detect(photo)
        for name, value in (("server", server), ("Detections", found)):
            yield from (f"python {name}.{each}" for each in dir(value) if not each.startswith("_"))
        yield from signature("server.wait", server.wait)
    plugin = entry_point("pytest11")
    yield from (f"fixture {name}" for name in dir(plugin) if name.startswith("boxcar_"))
    yield from signature("boxcar_latency.check", plugin.LatencyChecker.check)
    extras = distribution("boxcar").metadata.get_all("Provides-Extra")
    yield from (f"extra {extra}" for extra in extras)


def get(url, body=None):
    with urlopen(url, body) as reply:
        return reply.read().decode()


def routes(gateway):
    for path, methods in json.loads(get(f"{gateway}/openapi.json"))["paths"].items():
        for method, about in methods.items():
            yield f"route {method.upper()} {path}"
            parameters = [each for each in about.get("parameters", ()) if each["in"] == "query"]
            yield from (f"route {method.upper()} {path}?{each['name']}" for each in parameters)
    yield from (f"route GET {path}" for path in ("/", "/docs") if get(gateway + path))
    yield from (f"field /models {key}" for key in json.loads(get(f"{gateway}/models"))[0])


def tensors(url):
    for model in ("detect", "blank", "blank_ensemble"):
        about = json.loads(get(f"{url}/v2/models/{model}"))
        for side in ("inputs", "outputs"):
            for each in about[side]:
                yield f"tensor {model} {side} {each['name']} {each['datatype']} {each['shape']}"


def metrics(server, photo):
    get(f"{server['gateway_url']}/detect", Path(photo).read_bytes())
    with suppress(HTTPError):
        get(f"{server['gateway_url']}/detect", b"not an image")
    time.sleep(2.5)  # the steps hand their counts over once a second
    for url in (server["metrics_url"], f"{server['gateway_url']}/metrics"):
        text = get(url)
        yield from (f"metric {each}" for each in re.findall(r"^# TYPE (boxcar_.*)", text, re.M))
        for name, labels in re.findall(r"^(boxcar_\w+)\{(.*)\}", text, re.M):
            yield from (f"metric {name} by {label}" for label in re.findall(r'(\w+)="', labels))


def service(model, photo, video):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(json.dumps([{"id": "clip", "source": video}]))
        command = [
            sys.executable,
            "-m",
            "boxcar",
            "serve",
            model,
            "--backend=onnxruntime",
            "--json",
        ]
        command += [f"--{kind}-port=0" for kind in ("http", "grpc", "metrics", "gateway")]
        command += [f"--streams={folder}/s.yaml", f"--redis=unix://{folder}/absent"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                server = json.loads(process.stdout.readline())
                yield from (f"field serve {key}" for key in server)
                yield from routes(server["gateway_url"])
                yield from tensors(server["url"])
                yield from metrics(server, photo)
            finally:
                process.terminate()


def main(model, photo, video):
    facts = {*python_interface(model, photo), *service(model, photo, video), *command_line()}
    print("\n".join(sorted(facts)))


if __name__ == "__main__":
    main(*sys.argv[1:])
