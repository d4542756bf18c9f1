"""The protocol between the supervisor and the ingress or the gateway.

The child's standard input is a socket that carries pickles, so no secret is on a command line.

1. The supervisor sends the child's settings, and then a state.
2. The child answers each state with a report, the first once it serves. The next state comes only
   after that, so the link never fills, and a child that stops answering has hung.
3. None in place of a state, or the link's end, asks the child to drain and exit.

Its log records go to its standard output as lines of JSON, and from there into boxcar's log.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import uvloop

from boxcar.core.errors import BoxcarError
from boxcar.processes.process import Process


def launch(
    module: str,
    settings: object,
    descriptors: Sequence[int],
    environment: Mapping[str, str] | None = None,
    mask: Callable[[str], str] = str,
) -> Process:
    """Starts a module that calls `run_child`. `mask` hides the secrets in its libraries' output."""
    log = logging.getLogger(module)

    def relay(line: str) -> None:
        try:
            level, message, fields = json.loads(line)
            log.log(level, "%s", message, extra={"fields": fields})
        except (ValueError, TypeError):
            log.warning("%s", mask(line))

    process = Process([sys.executable, "-m", module], relay, environment, descriptors)
    process.send(settings)
    return process


class Link:
    """The child's end of the link. It has the settings, and the latest state."""

    def __init__(self) -> None:
        self._connection = Connection(0)
        self.settings: Any = self._connection.recv()
        self.state: Any = self._connection.recv()

    def open(self, answer: Callable[[Any], object], on_stop: Callable[[], None]) -> None:
        """Sends the first report. From then on, `answer` makes the report for each state."""
        loop = asyncio.get_running_loop()

        def reply() -> None:
            report = answer(self.state)
            with suppress(OSError):  # the next read finds the link's end
                self._connection.send(report)

        def receive() -> None:
            state = None
            with suppress(EOFError, OSError):
                state = self._connection.recv()
            if state is None:
                loop.remove_reader(0)
                on_stop()
            else:
                self.state = state
                reply()

        reply()
        loop.add_reader(0, receive)


class _ToSupervisor(logging.Handler):
    """Writes each log record to standard output, as a line of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        line = json.dumps([record.levelno, self.format(record), getattr(record, "fields", {})])
        with suppress(OSError):
            os.write(1, line.encode() + b"\n")


def run_child(serve: Callable[[Link], Coroutine[Any, Any, None]], prefix: str = "") -> NoReturn:
    """The `main` of a child. `prefix` goes before each message that it logs."""
    logging.basicConfig(handlers=[_ToSupervisor()], format=f"{prefix}%(message)s")
    status = 1
    try:
        uvloop.run(serve(Link()))
        status = 0
    except BoxcarError as error:
        logging.error("%s", error)
    except Exception:
        logging.exception("It crashed.")
    os._exit(status)  # the threads of gRPC and FFmpeg would hold up or crash Python's own exit
