"""Triton's JSON routes, for health, statistics and model control."""

import http.client
import json
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from boxcar.client.address import Address
from boxcar.core.contract import (
    FULL_QUEUE,
    NO_SHARED_MEMORY,
    OVERLOADED,
    is_dead_step,
    is_unknown_model,
    without_prefixes,
)
from boxcar.core.errors import (
    BoxcarError,
    OverloadedError,
    RequestError,
    RequestTimeoutError,
    ServerError,
    UnavailableError,
)


class _Connection(http.client.HTTPConnection):
    """A plain HTTP connection, over TCP or a Unix socket."""

    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(address.host, address.port or None, timeout)
        self._address, self._seconds = address, timeout

    def connect(self) -> None:
        self.sock = plain_socket(self._address, self._seconds)


def plain_socket(address: Address, timeout: float) -> socket.socket:
    """A connection, without TLS. Raises OSError."""
    if not address.socket:
        connection = socket.create_connection((address.host, address.port), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout)
        connection.connect(address.socket)
        on_failure.pop_all()
    return connection


def connect(address: Address, timeout: float) -> http.client.HTTPConnection:
    """Opens a connection straight to the server, whatever proxy the environment names."""
    host, port = address.host, address.port
    if address.secure:
        return http.client.HTTPSConnection(host, port, timeout=timeout, context=address.tls())
    return _Connection(address, timeout)


def exchange(
    address: Address,
    path: str,
    body: Mapping[str, Any] | None = None,
    timeout: float = 10,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    """GETs `path`, or POSTs `body` to it as JSON, and returns the reply's body."""
    connection = connect(address, timeout)
    access: dict[str, Any] = {name: value.encode() for name, value in address.headers}
    try:
        connection.request(
            "GET" if body is None else "POST",
            address.prefix + path,
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json", **access, **(headers or {})},
        )
        reply = connection.getresponse()
        content = reply.read()
    except (OSError, http.client.HTTPException) as error:
        raise unreachable(address, error) from error
    finally:
        connection.close()
    if reply.status != 200:
        raise refusal(reply.status, error_text(content))
    return content


def call(
    address: Address,
    path: str,
    body: Mapping[str, Any] | None = None,
    timeout: float = 10,
    headers: Mapping[str, str] | None = None,
) -> Any:
    """Like `exchange`, but parses the reply as JSON."""
    content = exchange(address, path, body, timeout, headers)
    try:
        return json.loads(content or "{}")
    except ValueError as error:
        raise ServerError(f"{address} does not answer as Triton does. Check the URL.") from error


def port_answers(address: Address) -> bool:
    try:
        plain_socket(address, 2).close()
    except OSError:
        return False
    return True


def error_text(content: bytes) -> str:
    try:
        return str(json.loads(content)["error"])
    except (ValueError, KeyError, TypeError):
        return " ".join(content[:200].decode(errors="replace").split())


def unreachable(address: Address, error: BaseException) -> UnavailableError:
    reason = getattr(error, "strerror", None) or str(error)[:100] or type(error).__name__
    return UnavailableError(
        f"No answer from {address} ({reason}). Start one with `boxcar serve`, or check the URL."
    )


def refusal(status: int, message: str) -> BoxcarError:
    """The error for a reply that is not a success."""
    message = without_prefixes(" ".join(message.split())) or f"The server answered {status}."
    if status == 401:
        return ServerError(
            f"{message.rstrip('.')}. Pass the key in a header, such as with --header."
        )
    if status == 404 or is_unknown_model(message):  # Triton may say that with a 400
        return ServerError(f"{message.rstrip('.')}. Check the model's name and the URL.")
    if status in (400, 413):
        return RequestError(message)
    if OVERLOADED in message or FULL_QUEUE in message:
        return OverloadedError(OVERLOADED)
    if NO_SHARED_MEMORY in message:
        return OverloadedError("The server's shared memory is full. Try again shortly.")
    if status == 504:
        return RequestTimeoutError("A proxy gave up waiting for the server.")
    if status in (502, 503) or is_dead_step(message):  # it will be reloaded
        return UnavailableError(message)
    return ServerError(message)
