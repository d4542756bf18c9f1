"""Kept-alive HTTP connections to a server, on aiohttp, for the ingress and the gateway."""

from __future__ import annotations

import socket
from typing import Any

import aiohttp

from boxcar.client.address import Address

_CONNECT_SECONDS = 3
# A host that drops packets is given up after 5 s, where the system would take minutes.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 5000}


def open_session(address: Address, timeout: float | None = None) -> aiohttp.ClientSession:
    """A session that adds no header of its own, and leaves replies as they come."""
    connector = (
        aiohttp.UnixConnector(address.socket, limit=0)
        if address.socket
        else aiohttp.TCPConnector(
            ssl=address.tls() if address.secure else True, limit=0, socket_factory=_watched_socket
        )
    )
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS),
        headers=dict(address.headers),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


def _watched_socket(found: tuple[Any, ...]) -> socket.socket:
    line = socket.socket(*found[:3])
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _TCP_OPTIONS.keys() & vars(socket).keys():  # only Linux has them all
        line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_OPTIONS[name])
    return line
