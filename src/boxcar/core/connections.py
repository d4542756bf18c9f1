"""A server's TCP connections, as Linux's `sock_diag` reports them. `ss -i` shows the same."""

import socket
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _DUMP_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_ESTABLISHED, _CLOSE_WAIT = 1, 8
_TCP_INFO_ATTRIBUTE = 2

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, attributes, states
_SOCKET = struct.Struct("=xB2x2s62xI")  # inet_diag_msg: state, local port, inode
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_TCP_INFO = struct.Struct("=44xI4xI72xQ")  # last_data_sent, last_data_recv, bytes_received


class Connection(NamedTuple):
    port: int
    inode: int
    peer_closed: bool
    seconds_since_sent: float
    seconds_since_received: float
    bytes_received: int

    @property
    def awaits_reply(self) -> bool:
        """Whether the client was the last to speak."""
        return self.bytes_received > 0 and self.seconds_since_received <= self.seconds_since_sent

    @property
    def idle_seconds(self) -> float:
        return min(self.seconds_since_sent, self.seconds_since_received)


def connections_to(ports: Collection[int]) -> list[Connection]:
    """Those whose local port is one of these. Empty where the system does not say."""
    try:
        found = [each for family in (socket.AF_INET, socket.AF_INET6) for each in _dump(family)]
    except (OSError, struct.error):
        return []
    return [connection for connection in found if connection.port in ports]


def _dump(family: int) -> Iterator[Connection]:
    states = 1 << _ESTABLISHED | 1 << _CLOSE_WAIT
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_INFO_ATTRIBUTE - 1, states)
    header = _HEADER.pack(_HEADER.size + len(request), _DUMP_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        while True:
            messages, at = kernel.recv(2**16), 0
            while at < len(messages):
                length, kind, _ = _HEADER.unpack_from(messages, at)
                if kind != _DUMP_BY_FAMILY:  # the end of the list
                    return
                yield from _parsed(messages[at + _HEADER.size : at + length])
                at += _aligned(length)


def _parsed(message: bytes) -> Iterator[Connection]:
    state, port, inode = _SOCKET.unpack_from(message)
    at = _SOCKET.size
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _TCP_INFO_ATTRIBUTE:
            sent_ms, received_ms, count = _TCP_INFO.unpack_from(message, at + _ATTRIBUTE.size)
            number = int.from_bytes(port, "big")
            yield Connection(
                number, inode, state == _CLOSE_WAIT, sent_ms / 1e3, received_ms / 1e3, count
            )
        at += _aligned(length)


def _aligned(length: int) -> int:
    return max(4, length + -length % 4)
