"""Fuzzes the HTTP and gRPC ports of a server that it starts, beside an ordinary client."""

from __future__ import annotations

import socket
import struct
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click
import grpc

import boxcar
from benchmarks.fixtures.fuzz_requests import Case, cases
from benchmarks.fixtures.harness import Served, alive, peak_mib
from benchmarks.fixtures.own_models import write_scale, write_spread
from benchmarks.fixtures.traffic import Traffic
from boxcar.client.transport import GRPC_CHANNEL

MAX_DELAY_SECONDS, MAX_GROWTH_MIB = 1, 512
_REPLY_SECONDS, _REPLAYS = 20, 3
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)


class Fuzzer:
    """Sends cases to a server, and watches its processes, its memory and an ordinary client."""

    def __init__(self, server: Served, image: bytes) -> None:
        self._server, self._image = server, image
        self._channel = grpc.insecure_channel(server.grpc_address.authority, GRPC_CHANNEL)
        self._processes = server.descendants()
        self._peak_before = peak_mib(self._processes)
        self.outcomes: Counter[str] = Counter()
        self.longest_delay = self.growth_mib = 0.0

    def faults(self, every: Iterable[Case]) -> Iterator[str]:
        """Sends each case, and yields what went wrong. A death or too much memory ends it."""
        with Traffic(self._server.address, self._image, clients=1) as bystander:
            for number, case in enumerate(every):
                about = f"case {number}, {case.kind} {case.method} {case.data[:600]!r}"
                # A delay counts only if it repeats, as a busy machine causes delays too.
                for _ in range(_REPLAYS):
                    before = len(bystander.answers)
                    outcome = self._send(case)
                    delay = max((each.seconds for each in bystander.answers[before:]), default=0)
                    if delay < MAX_DELAY_SECONDS:
                        break
                else:
                    yield f"The bystander waited {delay:.1f} s: {about}"
                self.outcomes[outcome] += 1
                self.longest_delay = max(self.longest_delay, delay)
                if alive(self._processes) != self._processes:
                    yield f"A process died: {about}"
                    return
                if outcome in ("no answer", "http 503"):
                    yield f"The outcome was {outcome}: {about}"
                self.growth_mib = peak_mib(self._processes) - self._peak_before
                if self.growth_mib > MAX_GROWTH_MIB:
                    yield f"Memory grew by {self.growth_mib:.0f} MiB: {about}"
                    return
        yield from (f"The bystander failed: {answer}" for answer in bystander.failures[:3])
        if "Traceback" in self._server.log:
            yield f"The log has a traceback: {self._server.log}"

    def _send(self, case: Case) -> str:
        """Returns the outcome."""
        try:
            return self._over_grpc(case) if case.kind == "grpc" else self._over_socket(case)
        except TimeoutError:
            return "no answer" if case.leaves_after is None else "left"

    def _over_grpc(self, case: Case) -> str:
        call = self._channel.stream_stream(f"/inference.GRPCInferenceService/{case.method}")
        try:
            list(call(iter([case.data]), timeout=case.leaves_after or _REPLY_SECONDS))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise TimeoutError from error
            return f"grpc {error.code().name}"
        return "grpc OK"

    def _over_socket(self, case: Case) -> str:
        address = self._server.address if case.kind == "http" else self._server.grpc_address
        reply = b""
        with socket.create_connection((address.host, address.port), _REPLY_SECONDS) as line:
            with suppress(OSError):  # it may be refused before it is all sent
                line.sendall(case.data)
                line.shutdown(socket.SHUT_WR)
            if case.leaves_after is not None:
                time.sleep(case.leaves_after)
                line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)
                raise TimeoutError
            with suppress(ConnectionError):
                while data := line.recv(2**16):
                    reply = reply or data
        return f"http {reply[9:12].decode()}" if reply.startswith(b"HTTP") else "closed"


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=20_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(model: Path, photo: Path, count: int, seed: int) -> None:
    image, started = photo.read_bytes(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        root = boxcar.build(model, scratch, backend="onnxruntime", device="cpu")
        write_scale(root)
        write_spread(root)
        with Served("--repository", root) as server:
            fuzzer = Fuzzer(server, image)
            faults = list(fuzzer.faults(islice(cases(image, seed), count)))
    click.echo(
        f"{fuzzer.outcomes.total()} cases in {time.monotonic() - started:.0f} s: "
        f"{dict(sorted(fuzzer.outcomes.items()))}\n"
        f"The bystander waited {fuzzer.longest_delay:.2f} s at most, "
        f"and memory grew by {fuzzer.growth_mib:.0f} MiB."
    )
    if faults:
        raise click.ClickException("\n".join(faults))


if __name__ == "__main__":
    main()
