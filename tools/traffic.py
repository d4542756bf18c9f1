"""Clients that keep sending one image, and record what comes back."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import cycle, islice
from typing import NamedTuple

from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.wire.grpc import GrpcConnection, grpc_outputs, grpc_request
from boxcar.core.errors import BoxcarError

_PAUSE_AFTER_FAILURE = 0.05


class Answer(NamedTuple):
    at: float
    status: int
    """0 for a lost connection, and for any failure over gRPC."""
    content: bytes
    """The output tensors, or the error."""
    seconds: float


def content_of(reply: wire.Reply) -> bytes:
    return _joined(wire.output_tensors(reply)) if reply.status == 200 else bytes(reply.body)


def _joined(tensors: Mapping[str, wire.RawTensor]) -> bytes:
    return b"".join(tensor.content for _, tensor in sorted(tensors.items()))


@contextmanager
def sender(address: Address, name: str, image: bytes) -> Iterator[Callable[[], Answer]]:
    """Gives a call that sends the image, on one connection of HTTP or gRPC."""
    if address.grpc:
        content = len(image).to_bytes(4, "little") + image
        request = grpc_request(name, [wire.RawTensor("image", "BYTES", [1], content)])
    else:
        request = wire.image_request(address, name, image)
    line = (GrpcConnection if address.grpc else wire.HttpConnection)(address, timeout=60)

    def send() -> Answer:
        sent = time.monotonic()
        try:
            if isinstance(reply := line.send(request), bytes):
                status, content = 200, _joined(grpc_outputs(reply))
            else:
                status, content = reply.status, content_of(reply)
        except (OSError, BoxcarError) as error:
            status, content = 0, str(error).encode()
        return Answer(time.monotonic(), status, content, time.monotonic() - sent)

    with closing(line):
        yield send


class Traffic:
    def __init__(
        self,
        address: Address | Sequence[Address],
        image: bytes,
        clients: int = 4,
        name: str = "detect",
    ) -> None:
        """The clients are shared out among the addresses, if there are several."""
        addresses = [address] if isinstance(address, Address) else address
        self._first, self._name, self._image = addresses[0], name, image
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._send, args=(each,), daemon=True)
            for each in islice(cycle(addresses), clients)
        ]
        self.answers: list[Answer] = []

    @property
    def failures(self) -> list[Answer]:
        return [answer for answer in self.answers if answer.status != 200]

    def one(self) -> bytes:
        with sender(self._first, self._name, self._image) as send:
            answer = send()
        if answer.status != 200:
            raise RuntimeError(answer.content.decode(errors="replace"))
        return answer.content

    def wait_for_more(self, count: int = 10) -> None:
        """Right answers."""
        before = len(self.answers)
        wait_for(lambda: sum(each.status == 200 for each in self.answers[before:]) >= count)

    def __enter__(self) -> Traffic:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _send(self, address: Address) -> None:
        with sender(address, self._name, self._image) as send:
            while not self._stopping.is_set():
                self.answers.append(answer := send())
                if answer.status != 200:
                    time.sleep(_PAUSE_AFTER_FAILURE)


def wait_for(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(0.05)
