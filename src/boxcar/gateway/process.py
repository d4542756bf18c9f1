"""The gateway's process, as `boxcar serve` sees it."""

from __future__ import annotations

import json
import logging
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from boxcar.client.address import Address
from boxcar.gateway.settings import GatewaySettings
from boxcar.streams.passwords import masked
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.stores.store import Folder
from boxcar.streams.stream import Stream

log = logging.getLogger(__name__)

_SILENT_SECONDS, _START_SECONDS = 15, 60


@dataclass(frozen=True)
class Setup:
    """All that the process is told. Its paths are absolute."""

    settings: GatewaySettings
    sinks: Sequence[SinkSettings]
    triton: Address
    is_remote: bool
    replica: Replica
    streams: Mapping[str, Stream]
    overlay: Path
    event_store: Path
    snapshots: Folder
    training_frames: Folder


class GatewayProcess:
    """One run of the gateway.

    Its setup goes in by a pipe, so that no secret is on a command line.
    """

    def __init__(self, setup: Setup, listener: socket.socket) -> None:
        self.serving = threading.Event()
        self.started = time.monotonic()
        self._silent_looks = 0
        self._process = subprocess.Popen(
            [sys.executable, "-m", "boxcar.gateway", str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
            cwd="/",  # `-m` would import the user's own files in place of libraries
            start_new_session=True,  # Ctrl-C reaches boxcar alone, which stops things in order
        )
        self._relay = threading.Thread(target=self._pass_on_logs, daemon=True)
        self._relay.start()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            pickle.dump(setup, self._process.stdin)
            self._process.stdin.flush()

    def fault(self) -> str | None:
        """Says why the process must be replaced, if it must.

        Once it serves, call this twice a second. Silence is counted in calls and not in seconds,
        because the machine may have slept.
        """
        if self._process.poll() is not None:
            self._relay.join(1)
            return "its process ended"
        if not self.serving.is_set():
            return "it hung" if time.monotonic() - self.started > _START_SECONDS else None
        self._silent_looks += 1
        return "it hung" if self._silent_looks > 2 * _SILENT_SECONDS else None

    def stop(self, patience: float) -> None:
        try:
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                assert self._process.stdin is not None
                self._process.stdin.close()
                self._process.wait(patience)
        finally:
            self._process.kill()
            self._process.wait()
            self._relay.join(1)

    def _pass_on_logs(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if line == b"\n":  # a heartbeat
                    self._silent_looks = 0
                    self.serving.set()
                    continue
                try:
                    level, message, fields = json.loads(line)
                except (ValueError, TypeError):
                    message = masked(line.decode(errors="replace").rstrip())
                    level, fields = logging.WARNING, {}
                log.log(level, "%s", message, extra={"fields": fields})
