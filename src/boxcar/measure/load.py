"""A closed loop of clients, each sending its next request when the last is answered."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field

from boxcar.client.address import Address
from boxcar.client.wire import HttpConnection
from boxcar.core.errors import BoxcarError

Send = Callable[[int], object]
"""Sends the request of this number, and raises if it fails."""
Connect = Callable[[], AbstractContextManager[Send]]


@dataclass
class Load:
    """The outcome of one closed loop: its duration, its latencies and its errors."""

    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    """The seconds that each successful request took."""
    errors: list[str] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def run_load(connect: Connect, clients: int, requests: int, first: int = 0) -> Load:
    """Sends requests `first` to `first + requests`, so that runs to be compared do equal work."""
    load, numbers, abandoned = Load(), itertools.count(first), threading.Event()

    def client() -> None:
        with connect() as send:
            while (number := next(numbers)) < first + requests and not abandoned.is_set():
                sent = time.perf_counter()
                try:
                    send(number)
                except (BoxcarError, OSError) as error:
                    load.errors.append(str(error))
                else:
                    load.latencies.append(time.perf_counter() - sent)

    threads = [threading.Thread(target=client, daemon=True) for _ in range(clients)]
    started = time.perf_counter()
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        abandoned.set()
    load.seconds = time.perf_counter() - started
    return load


def over_http(address: Address, requests: Sequence[bytes]) -> Connect:
    @contextmanager
    def connect() -> Iterator[Send]:
        with closing(HttpConnection(address)) as connection:
            yield lambda number: connection.send(requests[number % len(requests)]).checked()

    return connect
