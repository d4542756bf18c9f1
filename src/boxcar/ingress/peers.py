"""Bounds on what all clients together can hold: connections, memory and time."""

from __future__ import annotations

import math
import resource
import time
from collections.abc import Iterator
from typing import Protocol

from boxcar.ingress.refusal import Refusal

NEW_SECONDS, IDLE_SECONDS = 30, 600
"""How long a request may take to begin: on a new connection, and on one that has been used."""
_MIN_BYTES_PER_SECOND = 16 * 2**10
_MAX_HELD_BYTES = 512 * 2**20
_MAX_PEERS, _WANTED_FILES, _SHARE_OF_FILES = 20_000, 65_536, 0.7
QUIET_SECONDS = 0.5
"""At a stop, a connection must be idle this long to be closed, or a request may be on its way."""


class Peer(Protocol):
    """A client's connection, or one of its gRPC calls, as `Peers` sees it."""

    quiet_since: float

    @property
    def patience(self) -> float:
        """Seconds from `quiet_since` until it times out. Infinite while it awaits an answer."""

    def refuse(self, refusal: Refusal) -> None:
        """Ends it, with this answer if a request is under way."""

    def wind_down(self) -> None:
        """Starts a graceful close. At a stop, it is called repeatedly until the peer is gone."""


def patience_for(held_bytes: int) -> float:
    """How many seconds a transfer of this many bytes may take."""
    return NEW_SECONDS + held_bytes / _MIN_BYTES_PER_SECOND


class Peers:
    """All the peers of one process, under shared limits on open files, memory and time.

    Peers add and remove themselves, and report the bytes that they buffer with `hold`. At a limit,
    it ends the peer that has been idle longest, or the one that buffers most. The ingress and the
    gateway each have one.
    """

    def __init__(self) -> None:
        """Raises this process's limit on open files as far as the system allows."""
        self.largest_request = 0
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = max(soft, min(hard, _WANTED_FILES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
        self._free_files = int(files * _SHARE_OF_FILES)
        self._files: dict[Peer, int] = {}
        self._held: dict[Peer, int] = {}
        self._total = 0

    def __contains__(self, peer: object) -> bool:
        return peer in self._held

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[Peer]:
        return iter(list(self._held))

    def add(self, peer: Peer, files: int = 1) -> None:
        """Adds a peer. If there are too many, it first ends those that have been idle longest."""
        while len(self._held) >= _MAX_PEERS or files > self._free_files:
            idlest = min(self._held, key=lambda each: (each.patience == math.inf, each.quiet_since))
            self._end(idlest, Refusal(503, "The server has too many connections.", "overload"))
        self._held[peer], self._files[peer] = 0, files
        self._free_files -= files

    def remove(self, peer: Peer) -> None:
        self._total -= self._held.pop(peer, 0)
        self._free_files += self._files.pop(peer, 0)

    def hold(self, peer: Peer, count: int) -> None:
        """Records how many bytes a peer buffers. Past the total limit, it ends the largest."""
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
