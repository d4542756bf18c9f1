"""`boxcar triton`."""

import os
from pathlib import Path

import click

from boxcar.core.cache import cache_directory, locked
from boxcar.core.contract import LOOPBACK_FOR
from boxcar.server.installation import Installation

_LISTENERS = ("--http-address", "--grpc-address", "--metrics-address")


@click.command("triton", context_settings={"ignore_unknown_options": True})
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def triton_command(flags: tuple[str, ...]) -> None:
    """Run a bare Triton with its own flags.

    The embedded one cannot start by itself, as it needs its backend and libraries laid out. It has
    no ingress and no supervisor here, and listens on localhost unless the flags say otherwise.
    """
    installation = Installation.find()
    with locked(folder := cache_directory(f"triton/{installation.key}")):
        command = installation.command(folder, Path.cwd())
    given = {flag.partition("=")[0] for flag in flags}
    command += [f"{flag}={LOOPBACK_FOR['0.0.0.0']}" for flag in _LISTENERS if flag not in given]
    os.execve(command[0], [*command, *flags], installation.environment())
