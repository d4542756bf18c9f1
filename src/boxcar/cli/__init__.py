"""The `boxcar` command: argument parsing and printing only."""

import importlib
import io
import os
import signal
import sys

import click

from boxcar.core.errors import BoxcarError, UsageError

_COMMANDS = {
    "serve": "serve",
    "build": "repository",
    "configure": "repository",
    "upgrade": "repository",
    "inspect": "inspect",
    "promote": "promote",
    "history": "history",
    "rollback": "repository",
    "remove": "repository",
    "gateway": "gateway",
    "detect": "detect",
    "eval": "evaluate",
    "probe": "probe",
    "bench": "bench",
    "status": "status",
    "doctor": "doctor",
    "triton": "triton",
}


class _Commands(click.Group):
    """Imports a command when it is used, so that a quick one starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"boxcar.cli.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="boxcar")
def boxcar() -> None:
    """Serve an object detector on NVIDIA Triton: an image in, labelled boxes out."""


def main(*arguments: str) -> None:
    from boxcar.cli.output import report_error

    if isinstance(sys.stdout, io.TextIOWrapper):  # a label must not fail an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    # Every stop signal unwinds as Ctrl-C does, so that servers are cleaned up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    try:
        status = boxcar.main([*arguments, *sys.argv[1:]], "boxcar", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = 130
    except BoxcarError as error:
        report_error(str(error))
        status = 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        report_error(f"{where}{error.strerror or error}.")
        status = 1
    sys.exit(status or 0)
