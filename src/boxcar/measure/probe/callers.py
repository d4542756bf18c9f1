"""Requests that are prepared once, so that sending one again costs the client almost nothing."""

from __future__ import annotations

import base64
import json
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from boxcar.client import wire
from boxcar.client.address import Address, Endpoints
from boxcar.client.wire import RawTensor
from boxcar.client.wire.grpc import GrpcConnection, grpc_request
from boxcar.client.wire.tensors import binary_body
from boxcar.measure.open_loop import for_each_thread
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.models import Model, model_path

Call = Callable[[], object]
"""Sends one request. It raises OSError if the server is gone, and a BoxcarError if it refuses."""

_TIMEOUT = 60
_ECHO_SERVER = """
import socket, struct, sys, threading
def echo(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as incoming:
        while head := incoming.read(4):
            connection.sendall(incoming.read(struct.unpack("<I", head)[0]))
def accept():
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0],), daemon=True).start()
listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=accept, daemon=True).start()
print(listener.getsockname()[1], flush=True)
sys.stdin.read()
"""


class Callers:
    """Makes `Call`s to one server. Their connections last until `stack` closes."""

    def __init__(self, endpoints: Endpoints, stack: ExitStack) -> None:
        self._endpoints = endpoints
        self._stack = stack

    def echo(self, condition: Condition) -> Call:
        """A round trip to another process on this machine, which never includes the network."""
        address = self._stack.enter_context(_echo_server())
        message = struct.pack("<I", condition.payload) + bytes(condition.payload)

        def send(connection: socket.socket) -> None:
            connection.sendall(message)
            wire.read_exactly(connection, condition.payload)

        return self._connected(condition, lambda: wire.open_socket(address, _TIMEOUT), send)

    def live(self, condition: Condition) -> Call:
        if condition.protocol == "grpc":
            return self._grpc(condition, "ServerLive", b"")
        return self._http(condition, wire.http_request(self._endpoints.http, "/v2/health/live"))

    def infer(self, condition: Condition, model: Model, tensors: list[RawTensor]) -> Call:
        address = self._endpoints.http
        if condition.protocol == "grpc":
            return self._grpc(
                condition, "ModelInfer", grpc_request(model.name, tensors, version=model.version)
            )
        if condition.protocol == "http-binary":
            return self._http(condition, binary_request(address, model, tensors))
        headers = {"Content-Type": "application/json"}
        body = json_body(tensors)
        return self._http(condition, wire.http_request(address, _infer_path(model), body, headers))

    def _http(self, condition: Condition, request: bytes) -> Call:
        return self._connected(
            condition,
            lambda: wire.HttpConnection(self._endpoints.http, _TIMEOUT),
            lambda connection: connection.send(request).checked(),
        )

    def _grpc(self, condition: Condition, method: str, request: bytes) -> Call:
        address = self._endpoints.grpc
        assert address is not None
        return self._connected(
            condition,
            lambda: GrpcConnection(address, method, _TIMEOUT),
            lambda connection: connection.send(request),
        )

    def _connected(
        self, condition: Condition, connect: Callable[[], Any], send: Callable[[Any], object]
    ) -> Call:
        if condition.connection == "kept-alive":
            kept = for_each_thread(self._stack, connect)
            kept()  # connects now, so that the first sample does not include that
            return lambda: send(kept())

        def send_on_a_new_connection() -> None:
            with closing(connect()) as connection:
                send(connection)

        return send_on_a_new_connection


def binary_request(address: Address, model: Model, tensors: list[RawTensor]) -> bytes:
    return wire.http_request(address, _infer_path(model), *binary_body(tensors, None, None))


def _infer_path(model: Model) -> str:
    return f"{model_path(model.name, model.version)}/infer"


def json_body(tensors: list[RawTensor]) -> bytes:
    """An inference request in JSON. Each tensor must hold one string."""

    def data(tensor: RawTensor) -> list[str]:
        content = tensor.content[4:]
        return [(content if content.isalnum() else base64.b64encode(content)).decode()]

    inputs = [
        {"name": t.name, "datatype": t.datatype, "shape": t.shape, "data": data(t)} for t in tensors
    ]
    return json.dumps({"inputs": inputs}, separators=(",", ":")).encode()


@contextmanager
def _echo_server() -> Iterator[Address]:
    command = [sys.executable, "-I", "-S", "-c", _ECHO_SERVER]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as server:
        assert server.stdout is not None
        yield Address("http", "127.0.0.1", int(server.stdout.readline()))
