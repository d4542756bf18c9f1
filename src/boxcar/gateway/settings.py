"""All that the gateway's process is told."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from boxcar.client.address import Address
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.stores.store import Folder
from boxcar.streams.stream import Stream


@dataclass(frozen=True)
class Settings:
    triton: Address
    is_remote: bool
    host: str
    api_key: str | None = field(repr=False)
    streams: Mapping[str, Stream]
    overlay: Path
    sinks: Sequence[SinkSettings]
    snapshots: Folder
    training_frames: Folder
    replica: Replica
    cors_origins: Sequence[str]
    access_log: bool

    @property
    def may_edit(self) -> bool:
        return bool(self.api_key) or is_loopback(self.host)


def is_loopback(numeric_host: str) -> bool:
    return ipaddress.ip_address(numeric_host).is_loopback
