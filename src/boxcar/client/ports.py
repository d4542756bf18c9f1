"""Telling which of a server's four ports a URL leads to."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Literal

from boxcar.client.address import Address
from boxcar.client.wire.http import http_request, open_socket
from boxcar.core.contract import GATEWAY_HEADER, GRPC_PORT, HTTP_PORT
from boxcar.core.errors import BoxcarError, ServerError

Port = Literal["http", "grpc", "metrics", "gateway"]

_NAMES: dict[Port, str] = {
    "http": "Triton's HTTP port",
    "grpc": "Triton's gRPC port",
    "metrics": "Triton's metrics port",
    "gateway": "boxcar's gateway",
}
_USUAL = {"http": HTTP_PORT, "grpc": GRPC_PORT}
_TIMEOUT, _ENOUGH_BYTES = 2, 2**16
_HTTP2_SETTINGS = b"\x04\x00\x00\x00\x00\x00"  # the frame with which a gRPC server opens


def port_at(address: Address) -> Port | None:
    """None where nothing answers, or something else does."""
    reply = _reply_to(address, "/v2")
    if reply[3:9] == _HTTP2_SETTINGS:
        return "grpc"
    if f"\r\n{GATEWAY_HEADER}:".lower().encode() in reply.lower():
        return "gateway"
    if b'"extensions"' in reply:
        return "http"
    return "metrics" if reply and b"nv_inference_" in _reply_to(address, "/metrics") else None


def check_port(address: Address) -> None:
    """Raises if it is another of our ports than the one that its scheme asks for."""
    wanted: Port = "grpc" if address.grpc else "http"
    if (found := port_at(address)) in (None, wanted):
        return
    assert found is not None
    fix = f"Pass {_NAMES[wanted]}, which is {_USUAL[wanted]} by default"
    if found in ("http", "grpc"):
        fix += f", or start the URL with {found}{'s' * address.secure}://"
    raise ServerError(f"{address} is {_NAMES[found]}. {fix}.")


@contextmanager
def explaining_ports(address: Address) -> Iterator[None]:
    try:
        yield
    except BoxcarError:
        check_port(address)
        raise


def _reply_to(address: Address, path: str) -> bytes:
    reply = b""
    with suppress(OSError), closing(open_socket(address, _TIMEOUT)) as connection:
        connection.sendall(http_request(address, path, None, {"Connection": "close"}))
        while len(reply) < _ENOUGH_BYTES and (more := connection.recv(_ENOUGH_BYTES)):
            reply += more
    return reply
