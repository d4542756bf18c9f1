"""What became of each of a stream's frames."""

from __future__ import annotations

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from boxcar.streams.sinks.registry import SINKS

Cause = Literal["rate_cap", "busy", "damaged", "detector"]
State = Literal["connecting", "running", "reconnecting", "finished", "failed"]

_RATE_SECONDS = 5.0


def _nothing_dropped() -> Counter[str]:
    return Counter(dict.fromkeys((*get_args(Cause), *SINKS), 0))


@dataclass
class Tally:
    """read = published + dropped + pending, at any moment. Only the event loop changes it."""

    state: State = "connecting"
    source_error: str | None = None
    detector_error: str | None = None
    failing: bool = False
    """Whether the last frame got no answer, for any reason but an overload."""
    sink_errors: dict[str, str] = field(default_factory=dict)
    """By the name of each sink that refuses this stream's events."""
    read: int = 0
    published: int = 0
    dropped: Counter[str] = field(default_factory=_nothing_dropped)
    """By cause, or by the name of the sink that lost the event."""
    still: int = 0
    """Frames whose event needed no detection."""
    reconnects: int = 0
    lag_seconds: float | None = None
    """From the last frame's capture to its event."""
    _answered: deque[float] = field(default_factory=deque)
    _since: float = field(default_factory=time.monotonic)

    def answered(self, captured_at: float, still: bool) -> None:
        self.still += still
        self.lag_seconds = round(max(0, time.time() - captured_at), 4)
        self._recent().append(time.monotonic())

    @property
    def fps(self) -> float:
        seconds = min(_RATE_SECONDS, max(1, time.monotonic() - self._since))
        return round(len(self._recent()) / seconds, 2)

    def _recent(self) -> deque[float]:
        oldest = time.monotonic() - _RATE_SECONDS
        while self._answered and self._answered[0] < oldest:
            self._answered.popleft()
        return self._answered

    @property
    def up(self) -> bool:
        return self.state == "running" and not self.failing

    def to_dict(self) -> dict[str, Any]:
        source_is_well = self.state in ("running", "finished")
        sink_error = next(iter(self.sink_errors.values()), None)
        return {
            "state": "failing" if self.failing and source_is_well else self.state,
            "error": self.source_error or self.detector_error or sink_error,
            "fps": self.fps,
            "lag_seconds": self.lag_seconds,
            "read": self.read,
            "published": self.published,
            "still": self.still,
            "dropped": dict(self.dropped),
            "pending": self.read - self.published - sum(self.dropped.values()),
            "reconnects": self.reconnects,
        }
