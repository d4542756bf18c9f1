"""What the measuring scripts and the tests share: `boxcar serve` as a user runs it."""

from __future__ import annotations

import atexit
import json
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from boxcar.client import control
from boxcar.client.address import Address, Endpoints
from boxcar.client.wire import http_request
from boxcar.measure.machine import proportional_mib
from boxcar.server.copies import Copies
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror
from boxcar.server.ports import LOCALHOST, reserved_port
from boxcar.server.private import blank_models, private_triton

BOXCAR = (sys.executable, "-m", "boxcar")
ANY_PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0")


class Served:
    """A `boxcar serve` process on free ports, for a `with` block."""

    def __init__(
        self,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        python: str | Path | None = None,
    ) -> None:
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115  # closed with the server
        boxcar = BOXCAR if python is None else (python, "-m", "boxcar")
        command = [*boxcar, "serve", "--json", *ANY_PORTS, *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, env=env)
        assert self.process.stdout is not None
        with self.process.stdout:
            announcement = self.process.stdout.readline()
        if not announcement:
            self.process.wait()
            raise RuntimeError(f"boxcar serve failed: {self.log}")
        announced = json.loads(announcement)
        self.url: str = announced["url"]
        self.grpc_url: str = announced["grpc_url"]
        self.gateway_url: str = announced["gateway_url"]
        self.address = Address.parse(self.url)
        self.grpc_address = Address.parse(self.grpc_url)
        self.both = (self.address, self.grpc_address)
        self.metrics_address = Address.parse(announced["metrics_url"].removesuffix("/metrics"))

    @property
    def log(self) -> str:
        self._log.seek(0)
        return str(self._log.read())

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)

    def process_of(self, part: str) -> psutil.Process:
        """`tritonserver`, a module such as `boxcar.ingress`, or a step's first instance."""
        return next(
            process
            for process in alive(self.descendants())
            if process.name() == part or {part, f"{part}_0_0"} & {*process.cmdline()}
        )

    def shared_memory(self) -> list[Path]:
        prefix = re.search(
            r"prefix-name=(\w+)", " ".join(self.process_of("tritonserver").cmdline())
        )
        assert prefix is not None
        return list(Path("/dev/shm").glob(f"{prefix[1]}*"))

    def memory_mib(self) -> float:
        return proportional_mib([self.process.pid, *(child.pid for child in self.descendants())])

    def metric(self, name: str, labels: str = "") -> float:
        text = control.exchange(self.metrics_address, "/metrics").decode()
        lines = [line for line in text.splitlines() if re.match(rf"{name}\b", line)]
        return sum(float(line.rpartition(" ")[2]) for line in lines if labels in line)

    @contextmanager
    def unsupervised(self) -> Iterator[None]:
        """So that what breaks meanwhile stays broken."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(60)

    def __enter__(self) -> Served:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()


def free_address(scheme: str = "http") -> Address:
    """For a program that is told where to listen. The port is reserved until this process ends."""
    held = ExitStack()
    atexit.register(held.close)
    return Address(scheme, LOCALHOST, held.enter_context(reserved_port()))


def alive(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Those that still run. An orphan that nothing reaps stays listed, but is dead."""

    def runs(process: psutil.Process) -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


def peak_mib(processes: list[psutil.Process]) -> float:
    """The sum of each one's highest resident memory."""
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in processes)
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024


@contextmanager
def blank_triton(delay_ms: float = 0) -> Iterator[Endpoints]:
    """A fresh Triton with a copy of the blank model that takes `delay_ms` longer."""

    def fill(copies: Copies, mirror: Mirror) -> None:
        blank_models(copies, mirror)
        code = mirror.root / "blank/1/model.py"
        if delay_ms:
            before, after = code.read_text().split("        return [")  # it raises unless once
            delay = f"        __import__('time').sleep({delay_ms / 1e3})\n"
            code.write_text(f"{before}{delay}        return [{after}")

    with private_triton(Installation.find(), fill) as ports:
        yield Endpoints(ports.address("http", ports.http), ports.address("grpc", ports.grpc))


def form_request(address: Address, path: str, image: bytes) -> bytes:
    """As `curl -F image=@photo.jpg` sends it."""
    boundary = "------------------------d74496d66958873e"
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="image"; filename="photo.jpg"'
    body = f"{head}\r\n\r\n".encode() + image + f"\r\n--{boundary}--\r\n".encode()
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    return http_request(address, path, body, headers)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range."""
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def jpegs_in(folder: Path) -> list[bytes]:
    images = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]
    if not images:
        sys.exit(f"There are no .jpg files in {folder}.")
    return images
