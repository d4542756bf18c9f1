"""The messages between the supervisor and a process of the ingress."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from boxcar.client.address import Address
from boxcar.ingress.tls import TlsFiles

Kind = Literal["detector", "blank", "own"]
MAX_CONNECTION_AGE, SLOW_SECONDS = 60, 1
MAX_PROTOBUF_BYTES = 2**31 - 1


class PortSettings(NamedTuple):
    """What the HTTP port, the gRPC port and the gateway's port have in common."""

    tls: TlsFiles | None = None
    max_connection_age: float = MAX_CONNECTION_AGE


@dataclass(frozen=True)
class Settings:
    """What the supervisor sends once, as the process starts."""

    listeners: Mapping[str, int]
    """The file descriptor of each port that it serves: "http", "grpc", "metrics" and "local".

    The last is for boxcar's own clients. It is the HTTP port again, on loopback and without TLS.
    """
    triton_http: Address
    triton_grpc: Address
    triton_metrics: Address
    key: str | None = field(repr=False)
    port: PortSettings = field(default_factory=PortSettings)
    slow_seconds: float = SLOW_SECONDS
    timing_file: Path | None = None


class Route(NamedTuple):
    """How one model's requests are treated."""

    kind: Kind
    max_request_bytes: int
    max_queue: int
    max_queue_bytes: int
    windows: tuple[int, ...]
    """How many requests of each lane Triton may have at once."""
    max_widening: int = 0
    """How far the quick lane's window may grow, while Triton answers quickly."""
    numeric_outputs: frozenset[str] = frozenset()
    """The outputs that a request may ask to have classified. Any other would crash Triton."""
    paused: bool = False
    """Whether requests must wait, as during a repair."""
    deaths: int = 0
    """How many times one of the model's processes, or Triton, has died."""
    copy: int = 0
    """Identifies the served copy of the model. What killed one copy may not harm the next."""


class State(NamedTuple):
    """What the supervisor sends a few times a second."""

    routes: Mapping[str, Route]
    triton_is_up: bool
    deaths: int
    """How many times Triton itself has ended."""
    status: Mapping[str, Any]
    """The reply of the status route."""
    samples: Mapping[str, float]
    """Metrics to add to Triton's, by series."""
    stopping: bool = False


class QueueReport(NamedTuple):
    """What one process of the ingress reports of one model's queue."""

    waiting: int
    overdue_since: float
    """When Triton got the oldest request that it still holds, plus that lane's `GRACE_SECONDS`."""
    refusals: Mapping[str, int]
    """The refusals since the last report, by cause."""
    seconds: Sequence[float]
    """How long each request took that has succeeded since then."""


Report = Mapping[str, QueueReport]
"""Each model's queue. It is the answer to a state, and so shows that the process is alive."""
