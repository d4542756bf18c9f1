"""Clients that keep sending one image, and record what comes back."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from boxcar.client import wire
from boxcar.client.address import Address

_PAUSE_AFTER_FAILURE = 0.05


class Answer(NamedTuple):
    at: float
    status: int
    """0 for a lost connection."""
    content: bytes
    """The output tensors, or the error."""


def content_of(reply: wire.Reply) -> bytes:
    if reply.status != 200:
        return bytes(reply.body)
    return b"".join(tensor.content for _, tensor in sorted(wire.output_tensors(reply).items()))


class Traffic:
    def __init__(
        self, address: Address, image: bytes, clients: int = 4, name: str = "detect"
    ) -> None:
        self._address = address
        self._request = wire.image_request(address, name, image)
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._send, daemon=True) for _ in range(clients)]
        self.answers: list[Answer] = []

    def one(self) -> bytes:
        with closing(wire.HttpConnection(self._address)) as connection:
            return content_of(connection.send(self._request).checked())

    def __enter__(self) -> Traffic:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _send(self) -> None:
        with closing(wire.HttpConnection(self._address, timeout=60)) as connection:
            while not self._stopping.is_set():
                try:
                    reply = connection.send(self._request)
                    answer = Answer(time.monotonic(), reply.status, content_of(reply))
                except OSError as error:
                    answer = Answer(time.monotonic(), 0, str(error).encode())
                self.answers.append(answer)
                if answer.status != 200:
                    time.sleep(_PAUSE_AFTER_FAILURE)


def wait_for(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(0.05)
