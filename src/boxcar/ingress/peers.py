"""Bounds on what all clients together can hold: connections, memory and time."""

from __future__ import annotations

import asyncio
import math
import resource
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol, cast

from boxcar.ingress.refusal import Refusal

NEW_SECONDS, IDLE_SECONDS = 30, 600
"""How long a request may take to begin: on a new connection, and on one that has been used."""
_MIN_BYTES_A_SECOND = 16 * 2**10
_MAX_HELD_BYTES = 512 * 2**20
_MAX_PEERS, _WANTED_FILES, _SHARE_OF_FILES = 20_000, 65_536, 0.7
_TURN_SECONDS = 0.02


class Peer(Protocol):
    """A client's connection, or one of its gRPC calls."""

    quiet_since: float

    @property
    def patience(self) -> float:
        """Seconds from `quiet_since` until it times out. Infinite while it awaits an answer."""

    def refuse(self, refusal: Refusal) -> None:
        """Ends it, with this answer if a request is under way."""


def patience_for(held_bytes: int) -> float:
    """How many seconds a transfer of this many bytes may take."""
    return NEW_SECONDS + held_bytes / _MIN_BYTES_A_SECOND


class Peers:
    def __init__(self) -> None:
        """Raises this process's limit on open files as far as the system allows."""
        self.largest_request = 0
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = max(soft, min(hard, _WANTED_FILES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
        self._max_peers = min(_MAX_PEERS, int(files * _SHARE_OF_FILES))
        self._held: dict[Peer, int] = {}
        self._total = 0

    def __iter__(self) -> Iterator[Peer]:
        return iter(list(self._held))

    def add(self, peer: Peer) -> None:
        """Adds a peer. If there are too many, it first ends the one that has been idle longest."""
        if len(self._held) >= self._max_peers:
            idlest = min(self._held, key=lambda each: (each.patience == math.inf, each.quiet_since))
            self._end(idlest, Refusal(503, "The server has too many connections.", "overload"))
        self._held[peer] = 0

    def remove(self, peer: Peer) -> None:
        self._total -= self._held.pop(peer, 0)

    def hold(self, peer: Peer, count: int) -> None:
        """Records how many bytes a peer holds.

        Past the limit for all, it ends the one with most.
        """
        if peer in self._held:
            self._total += count - self._held[peer]
            self._held[peer] = count
        while self._total > max(_MAX_HELD_BYTES, 2 * self.largest_request):
            refusal = Refusal(503, "Too many large uploads are under way.", "overload")
            self._end(max(self._held, key=self._held.__getitem__), refusal)

    def time_out(self) -> None:
        """Ends the peers that have run out of time. Call it about once a second."""
        now = time.monotonic()
        for peer in [each for each in self._held if now - each.quiet_since > each.patience]:
            self._end(peer, Refusal(408, "The request came too slowly.", "timeout"))

    def _end(self, peer: Peer, refusal: Refusal) -> None:
        if peer in self._held:
            self.remove(peer)
            peer.refuse(refusal)


class Connection(asyncio.Protocol, ABC):
    """A client's connection. If it keeps the event loop busy, it pauses to give others a turn."""

    slice_bytes = 2**18
    """How much `feed` gets at a time."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.quiet_since = time.monotonic()

    @property
    @abstractmethod
    def patience(self) -> float: ...

    @abstractmethod
    def feed(self, data: bytes) -> None: ...

    @abstractmethod
    def refuse(self, refusal: Refusal) -> None: ...

    @abstractmethod
    def wind_down(self) -> None:
        """Closes once its requests are answered."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.peers.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.peers.remove(self)

    def data_received(self, data: bytes) -> None:
        started = time.monotonic()
        for at in range(0, len(data), self.slice_bytes):
            if self.transport.is_closing():
                return
            self.feed(data[at : at + self.slice_bytes])
            if time.monotonic() - started > _TURN_SECONDS and not self.transport.is_closing():
                self.transport.pause_reading()
                rest = data[at + self.slice_bytes :]
                asyncio.get_running_loop().call_later(_TURN_SECONDS, self._go_on, rest)
                return

    def _go_on(self, rest: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(rest)
