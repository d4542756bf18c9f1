"""HTTP on a bare socket. A request is built once, and is cheap to send again."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from boxcar.client.address import Address
from boxcar.client.control import plain_socket
from boxcar.client.wire.replies import READ_BYTES, Reply, ReplyParser
from boxcar.client.wire.tensors import JSON_LENGTH, RawTensor, binary_body, tensors_in
from boxcar.core.contract import IMAGE, STAGE_MARK


def http_head(
    address: Address, path: str, body: bytes | None, headers: Mapping[str, object] | None = None
) -> bytes:
    """What goes before the body. Without one, the request is a GET."""
    lines = [
        f"{'GET' if body is None else 'POST'} {address.prefix}{path} HTTP/1.1",
        f"Host: {address.authority}",
        *(f"{name}: {value}" for name, value in (*address.headers, *(headers or {}).items())),
        *([] if body is None else [f"Content-Length: {len(body)}"]),
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def http_request(
    address: Address,
    path: str,
    body: bytes | None = None,
    headers: Mapping[str, object] | None = None,
) -> bytes:
    return http_head(address, path, body, headers) + (body or b"")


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
    return inference_result(reply)[1]


def inference_result(reply: Reply) -> tuple[dict[str, Any], dict[str, RawTensor]]:
    """The JSON and the tensors of a reply to `binary_request`."""
    return tensors_in(reply.body, int(reply.headers.get(JSON_LENGTH.lower(), len(reply.body))))


def open_socket(address: Address, timeout: float) -> socket.socket:
    connection = plain_socket(address, timeout)
    if address.secure:
        return address.tls().wrap_socket(connection, server_hostname=address.host)
    return connection


def exchange(connection: socket.socket, request: bytes) -> Reply:
    connection.sendall(request)
    parser = ReplyParser()
    while not (reply := parser.feed(connection.recv(READ_BYTES))):
        pass
    return reply


def read_exactly(connection: socket.socket, length: int) -> bytearray:
    whole = bytearray(length)
    rest = memoryview(whole)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise ConnectionError("the connection was closed")
        rest = rest[count:]
    return whole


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
