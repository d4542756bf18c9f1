"""Sending the images to one server, and recording it in a cell."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from boxcar.client import wire
from boxcar.client.address import Endpoints
from boxcar.client.statistics import Totals, totals_of
from boxcar.client.wire.grpc import GrpcConnection, grpc_outputs, grpc_request
from boxcar.core.contract import IMAGE, STEPS, step_name
from boxcar.core.errors import BoxcarError, RequestError, ServerError
from boxcar.core.image_files import find_images
from boxcar.measure.bench.cell import Cell
from boxcar.measure.load import Load, Send, run_load

_MAX_IMAGES, _MAX_BYTES = 256, 256 * 2**20
_QUIET_TURNS, _MAX_WARMING_TURNS = 3, 20
_MEMORY_SECONDS = 1.0  # reading it walks the page tables, which takes time from the server

Images = Sequence[tuple[str, bytes]]


def read_images(source: Path) -> Images:
    """Reads the images. Of a large folder it takes an even sample, which fits in memory."""
    files = find_images(source)
    files = files[:: math.ceil(len(files) / _MAX_IMAGES)]
    files = files[:: max(1, math.ceil(sum(file.stat().st_size for file in files) / _MAX_BYTES))]
    return [(file.name, file.read_bytes()) for file in files]


class Traffic:
    """Sends the benchmark's images to one server, from any number of clients."""

    def __init__(
        self,
        endpoints: Endpoints,
        model: str,
        images: Images,
        options: Mapping[str, str],
        memory_mib: Callable[[], float] | None = None,
    ) -> None:
        self._endpoints, self._model, self._images = endpoints, model, images
        self._options, self._memory_mib = options, memory_mib

    def rate(self, protocol: str, clients: int, seconds: float) -> float:
        """Estimates the images a second, from ever longer runs.

        It stops when a run takes `seconds`, or has sent every image twice.
        """
        requests = clients
        while True:
            refused: list[int] = []
            load = self._run(protocol, clients, requests, {}, refused)
            if not load.latencies and (requests >= len(self._images) or not refused):
                raise ServerError(load.errors[0])
            if load.latencies and (load.seconds > seconds or requests >= 2 * len(self._images)):
                return load.rate
            requests *= 3

    def warm(self, clients: int, seconds: float, cpu_seconds: Callable[[], float]) -> None:
        """Sends images until the server has stopped compiling for their shapes."""
        requests = max(clients, round(self.rate("http", clients, seconds) / 4))
        quiet_turns = 0
        for turn in range(_MAX_WARMING_TURNS):
            self._run("http", clients, requests, {}, [], first=turn * requests)
            quiet_turns = 0 if _was_still_working(cpu_seconds) else quiet_turns + 1
            if quiet_turns == _QUIET_TURNS:
                return

    def measure(self, cell: Cell, requests: int) -> None:
        """Adds one round to the cell."""
        replies: dict[int, Any] = {}
        refused: list[int] = []
        before = self._step_totals()
        with self._watching_memory(cell):
            load = self._run(cell.protocol, cell.concurrency, requests, replies, refused)
        after = self._step_totals()
        for step in (step for step in after if step in before):
            cell.steps[step] = cell.steps.get(step, Totals()) + after[step] - before[step]
        cell.rates.append(load.rate)
        cell.seconds += load.seconds
        cell.latencies += load.latencies
        cell.errors.update(load.errors)
        # A file that is no image fails everywhere, and says nothing about this setting.
        if len(load.errors) > len(refused) or not load.latencies:
            cell.problem = f"{len(load.errors)} requests failed: {load.errors[-1]}"
        outputs: Any = grpc_outputs if cell.protocol == "grpc" else wire.output_tensors
        for number, reply in replies.items():
            cell.found[number % len(self._images)] = rows = wire.detection_rows(outputs(reply))
            cell.objects += len(rows)

    def _run(
        self,
        protocol: str,
        clients: int,
        count: int,
        replies: dict[int, Any],
        refused: list[int],
        first: int = 0,
    ) -> Load:
        address = self._endpoints.grpc if protocol == "grpc" else self._endpoints.http
        if address is None:
            raise ServerError("The server's gRPC address is not known. Pass --grpc-url.")
        tensors = [
            [wire.RawTensor.of_bytes(IMAGE, data)] for _, data in self._images[: first + count]
        ]
        if protocol == "grpc":
            requests = [grpc_request(self._model, each, self._options) for each in tensors]
        else:
            requests = [
                wire.binary_request(address, self._model, t, self._options) for t in tensors
            ]

        @contextmanager
        def connect() -> Iterator[Send]:
            connection = (
                GrpcConnection(address) if protocol == "grpc" else wire.HttpConnection(address)
            )

            def send(number: int) -> None:
                index = number % len(requests)
                try:
                    reply = connection.send(requests[index])
                    replies[number] = reply.checked() if isinstance(reply, wire.Reply) else reply
                except RequestError as error:
                    refused.append(number)
                    raise RequestError(f"{self._images[index][0]}: {error}") from error

            with closing(connection):
                yield send

        return run_load(connect, clients, count, first)

    def _step_totals(self) -> dict[str, Totals]:
        with suppress(BoxcarError):  # a proxy may keep the statistics to itself
            return {s: totals_of(self._endpoints.http, step_name(self._model, s)) for s in STEPS}
        return {}

    @contextmanager
    def _watching_memory(self, cell: Cell) -> Iterator[None]:
        finished = threading.Event()

        def watch(read: Callable[[], float]) -> None:
            last = False
            while not last:
                last = finished.wait(_MEMORY_SECONDS)
                cell.peak_memory_mib = round(max(cell.peak_memory_mib or 0, read()))

        if self._memory_mib is None:
            yield
            return
        watcher = threading.Thread(target=watch, args=(self._memory_mib,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def _was_still_working(cpu_seconds: Callable[[], float]) -> bool:
    """Waits until the server is idle, or for some seconds. Returns whether it was still busy."""
    for tick in range(100):
        used = cpu_seconds()
        time.sleep(0.1)
        if cpu_seconds() - used < 0.04:
            return tick > 0
    return False
