"""`boxcar build`, `remove` and `rollback`."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from boxcar.build.api import DEFAULT_REPOSITORY, build
from boxcar.cli.flags import build_flags, given, json_flag, model_argument, setting
from boxcar.cli.output import print_json, start_logging
from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import needs_extra

if TYPE_CHECKING:
    from boxcar.repository.store import Repository

_repository_flag = setting(
    "--repository",
    "The model repository.",
    default=DEFAULT_REPOSITORY,
    show_default=True,
    metavar="DIR",
)


@click.command("build")
@model_argument
@_repository_flag
@build_flags
@json_flag
def build_command(model: str | None, repository: str, as_json: bool, **settings: Any) -> None:
    """Write a detector into a model repository, for any Triton to load.

    MODEL is an ONNX file, or hf:OWNER/REPO[/FILE]. Without one, DETR-ResNet-50 is downloaded.
    """
    start_logging()
    build(model, repository, **given(settings))
    _report(_opened(repository), settings["name"] or DEFAULT_NAME, as_json)
    if not as_json:
        click.echo(f"Serve it with: boxcar serve --repository {shlex.quote(repository)}")


@click.command("rollback")
@click.argument("name")
@_repository_flag
@json_flag
def rollback_command(name: str, repository: str, as_json: bool) -> None:
    """Go back to a detector's previous version. A running server follows."""
    store = _opened(repository)
    store.roll_back(name)
    _report(store, name, as_json)


@click.command("remove")
@click.argument("name")
@_repository_flag
@json_flag
def remove_command(name: str, repository: str, as_json: bool) -> None:
    """Delete a detector, with all its versions, from a repository."""
    store = _opened(repository)
    store.remove(name)
    if as_json:
        print_json({"repository": str(store.root), "removed": name})
    else:
        click.echo(f"Removed {name} from {store.root}.")


def _opened(repository: str) -> Repository:
    with needs_extra("build"):
        from boxcar.repository.store import Repository
    return Repository(repository)


def _report(store: Repository, name: str, as_json: bool) -> None:
    version = store.detectors()[name]
    manifest = store.manifest(name, version)
    if as_json:
        print_json({"repository": str(store.root), "version": version, **asdict(manifest)})
    else:
        click.echo(
            f"{store.root} holds {name}, version {version}: {manifest.family}, "
            f"on {manifest.backend} ({manifest.device.upper()}), in {manifest.precision.upper()}."
        )
