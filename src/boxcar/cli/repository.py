"""`boxcar build`, `configure`, `upgrade`, `remove` and `rollback`."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from boxcar.build.api import DEFAULT_REPOSITORY, BuildRequest
from boxcar.build.settings import BuildSettings, ServingSettings
from boxcar.cli.flags import (
    BUILD_SECTIONS,
    json_flag,
    model_argument,
    option_with_variable,
    settings_flags,
)
from boxcar.cli.output import print_json, start_logging
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.cli.waiting import Waiting, wait_flags
from boxcar.core.contract import STAGED_SUFFIX, step_name
from boxcar.core.errors import ModelError, needs_extra
from boxcar.server.build_api import build_with_plans

if TYPE_CHECKING:
    from boxcar.repository.store import Repository

repository_flag = option_with_variable(
    "--repository",
    "The model repository.",
    default=DEFAULT_REPOSITORY,
    show_default=True,
    metavar="DIR",
)
_stage_flag = click.option(
    "--stage", is_flag=True, help="Serve it as NAME.staged, until `boxcar promote`."
)
_RELEASING: Sections = {"Releasing to a running server": ["--stage", *flags_of(Waiting)]}
_BUILD_SECTIONS: Sections = {
    "Common options": ["--repository", "--name", "--labels", "--confidence", "--precision"],
    **BUILD_SECTIONS,
    **_RELEASING,
}
_CONFIGURE_SECTIONS: Sections = {"Common options": ["--repository"], **BUILD_SECTIONS, **_RELEASING}


@click.command("build", cls=SectionedCommand, sections=_BUILD_SECTIONS)
@model_argument
@repository_flag
@_stage_flag
@wait_flags
@settings_flags(BuildSettings, "settings")
@json_flag
def build_command(
    model: str | None,
    repository: str,
    stage: bool,
    waiting: Waiting,
    settings: BuildSettings,
    as_json: bool,
) -> None:
    """Write a detector into a model repository.

    MODEL is an ONNX file, a checkpoint, a pipeline's YAML file, or hf:OWNER/REPO[/FILE]. Without
    one, DETR-ResNet-50 is downloaded.
    The serving settings and default options that were chosen for the live version are kept.
    """
    start_logging()
    request = BuildRequest.of(model, settings)
    store, name = build_with_plans(request, repository, stage), request.settings.name
    version = store.staged(name) if stage else store.require(name)
    waiting.until_served(store, name, version, stage)
    _report(store, name, version, as_json)
    where = f"--repository {shlex.quote(repository)}"
    if stage and not as_json:
        click.echo(f"It is staged as {name}{STAGED_SUFFIX}. Next: boxcar promote {name} {where}")
    elif not (as_json or waiting.wait):
        click.echo(f"Serve it with: boxcar serve {where}")


@click.command("configure", cls=SectionedCommand, sections=_CONFIGURE_SECTIONS)
@click.argument("name")
@repository_flag
@_stage_flag
@wait_flags
@settings_flags(ServingSettings, "settings")
@json_flag
def configure_command(
    name: str,
    repository: str,
    stage: bool,
    waiting: Waiting,
    settings: ServingSettings,
    as_json: bool,
) -> None:
    """Change a detector's settings, as a new version."""
    start_logging()
    store = opened(repository)
    from boxcar.build.configuring import configure
    from boxcar.server.plan_building import make_plans

    version = configure(store, name, settings, stage, make_plans)
    waiting.until_served(store, name, version, stage)
    _report(store, name, version, as_json)


@click.command("upgrade")
@repository_flag
@json_flag
def upgrade_command(repository: str, as_json: bool) -> None:
    """Bring a repository up to date, for a bare Triton.

    `boxcar serve` needs no upgrade, as it always runs its own steps.
    """
    store = opened(repository)
    if not (names := list(store.detectors())):
        raise ModelError(f"{store.root} holds no built detector. Check --repository.")
    upgraded = {name: store.upgrade(name) for name in names}
    if as_json:
        print_json({"repository": str(store.root), "upgraded": upgraded})
        return
    for name, versions in upgraded.items():
        listed = ", ".join(map(str, versions))
        click.echo(f"{name}: upgraded version {listed}." if versions else f"{name} is up to date.")


@click.command("rollback")
@click.argument("name")
@repository_flag
@click.option("--to", type=int, metavar="N", help="A kept version.  [default: the one before]")
@wait_flags
@json_flag
def rollback_command(
    name: str, repository: str, to: int | None, waiting: Waiting, as_json: bool
) -> None:
    """Go back to a version that was live. A running server follows."""
    start_logging()
    store = opened(repository)
    version = store.roll_back(name, to)
    waiting.until_served(store, name, version)
    _report(store, name, version, as_json)


@click.command("remove")
@click.argument("name")
@repository_flag
@json_flag
def remove_command(name: str, repository: str, as_json: bool) -> None:
    """Delete a detector, with all its versions.

    NAME.staged withdraws only the staged version.
    """
    store = opened(repository)
    store.remove(name)
    if as_json:
        print_json({"repository": str(store.root), "removed": name})
    else:
        click.echo(f"Removed {name} from {store.root}.")


def opened(repository: str) -> Repository:
    with needs_extra("build"):
        from boxcar.repository.store import Repository
    return Repository(repository)


def _report(store: Repository, name: str, version: int, as_json: bool) -> None:
    from boxcar.repository.plans import models_needing_plans

    manifest, plans = store.manifest(name, version), store.plans(name, version)
    needed = models_needing_plans(manifest)
    if as_json:
        listed = {model: plans[model].to_dict() if model in plans else None for model in needed}
        where = {"repository": str(store.root), "version": version}
        print_json({**where, **asdict(manifest), "plans": listed})
        return
    precision = plans.get(step_name(name, "detector"), manifest).precision
    click.echo(
        f"{store.root} holds {name}, version {version}: {manifest.family}, "
        f"on {manifest.backend} ({manifest.device.upper()}), in {precision.upper()}."
    )
    for model, plan in plans.items():
        click.echo(
            f"{model} has a checked plan in {plan.precision.upper()}, "
            f"for {plan.gpu} with {plan.tensorrt}."
        )
    if lacking := [model for model in needed if model not in plans]:
        click.echo(
            f"It has no checked TensorRT plan for {', '.join(lacking)}. `boxcar serve` builds its "
            "own. A bare Triton needs one: run `boxcar build` on that Triton's GPU, in boxcar's "
            "image of the same release."
        )
