"""The interface of a sink, and the base class of its flags.

The commands list the sinks' flags even if no extra is installed, so a sink must import its client
library inside its functions.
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
    """One frame's event, as a sink sends it."""

    stream: str
    text: str
    """The event, as JSON."""
    id: str


@dataclass(frozen=True)
class Refusal:
    """A sink's reason for not accepting one message."""

    reason: str
    final: bool = False
    """Whether to drop the message, because a retry would fail too and would block the others."""
    retry_after: float = 0
    """The seconds that the receiver has asked the sender to wait."""


class SinkUnavailableError(Exception):
    """The sink took nothing, and may take it later."""


class Sink(ABC):
    """A destination for events. It makes one delivery, and `Outbox` does the waiting and retrying.

    To add one, write a subclass and its `SinkSettings`, and list those in `registry.py`.
    """

    name: ClassVar[str]
    """Its name in its flags, in its metrics, and among the causes of a dropped frame."""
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
