"""What a place to send events must do: one delivery. `Outbox` does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol


class Message(NamedTuple):
    stream: str
    text: str
    """The event, as JSON."""
    id: str


@dataclass(frozen=True)
class Refusal:
    reason: str
    final: bool = False
    """Whether sending it again would not help, and would only hold up other streams' events."""


class SinkUnavailableError(Exception):
    """The sink took nothing, and may take it later."""


class Sink(ABC):
    name: ClassVar[str]
    """In its flag, in its metrics, and as the cause of the events that it loses."""
    title: ClassVar[str]
    """In messages."""
    buffer: int = 10_000
    """The most events that may wait for it."""
    batch: ClassVar[int] = 256
    """The most events in one delivery."""

    @abstractmethod
    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        """Returns None for each message that it took. An empty batch only tests the connection."""

    @abstractmethod
    async def close(self) -> None: ...


class SinkSettings(Protocol):
    """A sink's flags. They are checked in `boxcar serve`, and opened in the gateway's process."""

    def __init__(self, url: str) -> None: ...

    def check(self) -> None:
        """Raises UsageError, without connecting."""

    def open(self) -> Sink: ...
