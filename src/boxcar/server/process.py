"""One run of `tritonserver`, from its start to the end of everything it made."""

import contextlib
import secrets
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from boxcar.client import rest
from boxcar.core.contract import OPTION_HEADER_PREFIX
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.server.installation import Installation
from boxcar.server.ports import Ports
from boxcar.server.triton_log import TritonLog

_DRAIN_SECONDS = 25


class TritonProcess:
    """Takes over `scratch`, which is deleted when the run ends."""

    def __init__(
        self,
        installation: Installation,
        models: Path,
        scratch: Path,
        ports: Ports,
        flags: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.address = ports.address("http", ports.http)
        shm_prefix = f"boxcar_{secrets.token_hex(6)}_"
        ipv6 = ":" in ports.host
        command = [
            *installation.command(scratch),
            f"--model-repository={models}",
            f"--http-address={'ipv6:' if ipv6 else ''}{ports.host}",
            f"--http-port={ports.http}",
            f"--grpc-address={f'[{ports.host}]' if ipv6 else ports.host}",
            f"--grpc-port={ports.grpc}",
            f"--metrics-address={'ipv6:' if ipv6 else ''}{ports.host}",
            f"--metrics-port={ports.metrics}",
            f"--http-header-forward-pattern=(?i)^{OPTION_HEADER_PREFIX}",
            f"--backend-config=python,shm-region-prefix-name={shm_prefix}",
            f"--exit-timeout-secs={_DRAIN_SECONDS}",
            *flags,
        ]
        guardian = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guardian.py"))]
        self._guardian = subprocess.Popen(
            [*guardian, str(scratch), shm_prefix, str(_DRAIN_SECONDS + 3), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=installation.environment() | dict(environment or {}),
            start_new_session=True,  # Ctrl-C reaches boxcar alone, which stops things in order
        )
        assert self._guardian.stdout is not None
        self.log = TritonLog(self._guardian.stdout)

    @property
    def pid(self) -> int:
        """The process that all of Triton's descend from."""
        return self._guardian.pid

    def is_running(self) -> bool:
        return self._guardian.poll() is None

    def wait_until_ready(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.is_running():
            with contextlib.suppress(BoxcarError):
                rest.call(self.address, "/v2/health/ready", timeout=2)
                self.log.passes_errors_on = True
                return
            if time.monotonic() > deadline:
                raise ServerError(
                    f"Triton was not ready after {timeout:g} s. Pass a longer --start-timeout, "
                    "or --verbose to see its log."
                )
            time.sleep(0.05)
        raise ServerError(f"Triton could not start: {self.log.reason()}")

    def stop(self, kill: bool = False) -> None:
        """Lets requests in flight finish, unless `kill`."""
        pipe = self._guardian.stdin
        assert pipe is not None
        with contextlib.suppress(BrokenPipeError), pipe:
            if kill and not pipe.closed:
                pipe.write(b"k")
        self._guardian.wait()
