"""HTTP on a bare socket, for measuring: a request is built once, and is cheap to send again."""

from __future__ import annotations

import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from boxcar.client.address import Address
from boxcar.client.control import error_text, plain_socket, refusal
from boxcar.client.wire.tensors import RawTensor, binary_body, tensors_in
from boxcar.core.contract import IMAGE, STAGE_MARK

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_JSON_LENGTH = re.compile(rb"\r\ninference-header-content-length: *(\d+)", re.IGNORECASE)
_CHUNKED = re.compile(rb"\r\ntransfer-encoding: *chunked", re.IGNORECASE)
_CLOSING = re.compile(rb"\r\nconnection: *close", re.IGNORECASE)
_MAX_HEAD_BYTES = 65536


@dataclass(frozen=True)
class Reply:
    status: int
    head: bytes
    body: bytes | bytearray

    @property
    def closes(self) -> bool:
        return _CLOSING.search(self.head) is not None

    def checked(self) -> Reply:
        if self.status != 200:
            raise refusal(self.status, error_text(bytes(self.body)))
        return self


def http_request(
    address: Address,
    path: str,
    body: bytes | None = None,
    headers: Mapping[str, object] | None = None,
) -> bytes:
    lines = [
        f"{'GET' if body is None else 'POST'} {address.prefix}{path} HTTP/1.1",
        f"Host: {address.authority}",
        *(f"{name}: {value}" for name, value in (*address.headers, *(headers or {}).items())),
        *([] if body is None else [f"Content-Length: {len(body)}"]),
    ]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def infer_path(model: str) -> str:
    return f"/v2/models/{quote(model, STAGE_MARK)}/infer"


def binary_request(
    address: Address,
    model: str,
    tensors: list[RawTensor],
    parameters: Mapping[str, Any] | None = None,
    request_id: str | None = None,
) -> bytes:
    """An inference with binary tensors both ways, as tritonclient sends it."""
    body, headers = binary_body(tensors, parameters, request_id)
    return http_request(address, infer_path(model), body, headers)


def image_request(
    address: Address,
    model: str,
    image: bytes,
    parameters: Mapping[str, Any] | None = None,
    request_id: str | None = None,
) -> bytes:
    return binary_request(
        address, model, [RawTensor.of_bytes(IMAGE, image)], parameters, request_id
    )


def output_tensors(reply: Reply) -> dict[str, RawTensor]:
    match = _JSON_LENGTH.search(reply.head)
    return tensors_in(reply.body, int(match[1]) if match else len(reply.body))[1]


def open_socket(address: Address, timeout: float) -> socket.socket:
    connection = plain_socket(address, timeout)
    if address.secure:
        return address.tls().wrap_socket(connection, server_hostname=address.host)
    return connection


def exchange(connection: socket.socket, request: bytes) -> Reply:
    connection.sendall(request)
    received = _more(connection)
    while (end := received.find(b"\r\n\r\n")) < 0:
        if len(received) > _MAX_HEAD_BYTES or not b"HTTP/".startswith(received[:5]):
            raise ConnectionError("the reply is not HTTP")
        received += _more(connection)
    head, body = received[:end], received[end + 4 :]
    if not head[9:12].isdigit():
        raise ConnectionError("the reply is not HTTP")
    if length := _LENGTH.search(head):
        return Reply(int(head[9:12]), head, read_exactly(connection, int(length[1]), body))
    return Reply(
        int(head[9:12]), head, _dechunked(connection, body) if _CHUNKED.search(head) else b""
    )


def read_exactly(connection: socket.socket, length: int, start: bytes = b"") -> bytes | bytearray:
    if len(start) >= length:
        return start
    whole = bytearray(length)
    whole[: len(start)] = start
    rest = memoryview(whole)[len(start) :]
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError("the connection was closed")
        rest = rest[count:]
    return whole


def _dechunked(connection: socket.socket, received: bytes) -> bytes:
    chunks: list[bytes] = []
    while True:
        while b"\r\n" not in received:
            received += _more(connection)
        line, _, received = received.partition(b"\r\n")
        size = int(line.partition(b";")[0], 16)
        received = bytes(read_exactly(connection, size + 2, received))
        if not size:
            return b"".join(chunks)
        chunks.append(received[:size])
        received = received[size + 2 :]


def _more(connection: socket.socket) -> bytes:
    if received := connection.recv(65536):
        return received
    raise ConnectionError("the connection was closed")


class HttpConnection:
    """One kept-alive connection, opened when it is first needed."""

    def __init__(self, address: Address, timeout: float = 120) -> None:
        self._address = address
        self._timeout = timeout
        self._socket: socket.socket | None = None

    def send(self, request: bytes) -> Reply:
        try:
            self._socket = self._socket or open_socket(self._address, self._timeout)
            reply = exchange(self._socket, request)
        except OSError:
            self.close()
            raise
        if reply.closes:
            self.close()
        return reply

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
