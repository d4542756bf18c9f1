"""What a place to send events must do: one delivery. `Outbox` does the rest.

Commands list the sinks' flags before any extra is installed, so a sink imports its library late.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from pydantic import model_validator

from boxcar.core.errors import UsageError, flag
from boxcar.core.settings import Settings, setting
from boxcar.streams.replicas import Replica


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
    retry_after: float = 0
    """The seconds for which the sink has asked to be left alone."""


class SinkUnavailableError(Exception):
    """The sink took nothing, and may take it later."""


class Sink(ABC):
    name: ClassVar[str]
    """Its name in its flag and its metrics, and the cause of the drops that it is counted for."""
    title: ClassVar[str]
    """Its name in messages."""
    buffer: int | None = None
    """The most events that may wait for it. The store's limits hold too."""
    batch: ClassVar[int] = 256
    """The most events in one delivery."""

    @abstractmethod
    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        """Sends a batch.

        Returns a refusal or None for each message, and may stop after a refusal that is not final.
        An empty batch tests the connection.
        """

    @abstractmethod
    async def close(self) -> None: ...


class SinkSettings(Settings):
    """A sink's flags: `--NAME` is its URL, and `--NAME-SETTING` is each of the others."""

    sink_name: ClassVar[str]

    url: str = ""
    buffer: int | None = setting(
        "How many events may wait for it.", "N", default_text="all that the store holds", ge=1
    )

    @classmethod
    def flag_for(cls, key: str) -> str:
        return flag(cls.sink_name if key == "url" else f"{cls.sink_name}_{key}")

    @model_validator(mode="after")
    def _check_url_is_given(self) -> SinkSettings:
        if not self.url and (others := sorted(self.model_fields_set - {"url"})):
            raise UsageError(f"{self.flag_for(others[0])} goes with {self.flag_for('url')} URL.")
        return self

    @abstractmethod
    def check(self) -> None:
        """Raises `UsageError` for settings that cannot work. It does not connect."""

    @abstractmethod
    def open(self, replica: Replica) -> Sink:
        """Makes the sink, in the gateway's own process."""
