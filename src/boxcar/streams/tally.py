"""A stream's state, its errors, and the counts of what became of its frames."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from boxcar.streams.sinks.registry import SINKS

Cause = Literal["rate_cap", "busy", "damaged", "detector", "store"]
State = Literal["connecting", "running", "reconnecting", "finished", "failed"]

_FPS_WINDOW_SECONDS = 5.0


def _nothing_dropped() -> Counter[str]:
    return Counter(dict.fromkeys((*get_args(Cause), *(sink.sink_name for sink in SINKS)), 0))


@dataclass
class Tally:
    """The figures behind a stream's `status` and its metrics.

    Every frame is counted once, so read = published + quiet + dropped + pending. The stream's
    `Intake`, `Runner` and `Reporter` write to it, and so do the sinks and the picture stores. They
    all do so from the event loop.
    """

    state: State = "connecting"
    paused: bool = False
    source_error: str | None = None
    detector_error: str | None = None
    crops_error: str | None = None
    """Why the last request to the second stages failed."""
    failed_crops: int = 0
    failing: bool = False
    """Whether the last frame got no answer, for any reason but an overload."""
    output_errors: dict[str, str] = field(default_factory=dict)
    """The error of each sink or picture store that refuses this stream's data, by its name."""
    read: int = 0
    published: int = 0
    quiet: int = 0
    """Frames in which nothing happened, on a stream that publishes only events."""
    dropped: Counter[str] = field(default_factory=_nothing_dropped)
    """Dropped frames, by cause or by the name of the sink that lost the event."""
    still: int = 0
    """Frames that reused the previous answer, because nothing had moved."""
    stored: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each picture store, how many frames had each outcome, such as `kept`."""
    reconnects: int = 0
    lag_seconds: float | None = None
    """The time from the last frame's capture to its event."""
    _answered_at: float | None = None
    _answer_times: deque[float] = field(default_factory=deque)
    _started_at: float = field(default_factory=time.monotonic)

    def answered(self, captured_at: float, still: bool) -> None:
        if still:
            self.still += 1
        self.lag_seconds = round(max(0, time.time() - captured_at), 4)
        self._answered_at = time.monotonic()
        self._recent_answer_times().append(self._answered_at)

    @property
    def fps(self) -> float:
        seconds = min(_FPS_WINDOW_SECONDS, max(1, time.monotonic() - self._started_at))
        return round(len(self._recent_answer_times()) / seconds, 2)

    def _recent_answer_times(self) -> deque[float]:
        oldest = time.monotonic() - _FPS_WINDOW_SECONDS
        while self._answer_times and self._answer_times[0] < oldest:
            self._answer_times.popleft()
        return self._answer_times

    @property
    def up(self) -> bool:
        return self.state == "running" and not (self.failing or self.paused)

    def to_dict(self) -> dict[str, Any]:
        answered_at = self._answered_at
        accounted = self.published + self.quiet + self.dropped.total()
        has_frames = self.state == "running" or (self.state == "finished" and self.read > accounted)
        state = "failing" if self.failing and has_frames else self.state
        own_error = self.source_error or self.detector_error or self.crops_error
        if state == "finished" and not own_error and (missed := self.dropped["detector"]):
            own_error = f"The detector failed on {missed} frames, so they are not counted."
        own_error = None if self.paused else own_error
        return {
            "state": "paused" if self.paused else state,
            "error": own_error or next(iter(self.output_errors.values()), None),
            "idle_seconds": None
            if answered_at is None
            else round(time.monotonic() - answered_at, 1),
            "fps": self.fps,
            "lag_seconds": self.lag_seconds,
            "read": self.read,
            "published": self.published,
            "quiet": self.quiet,
            "still": self.still,
            "dropped": dict(self.dropped),
            "pending": self.read - accounted,
            "failed_crops": self.failed_crops,
            "reconnects": self.reconnects,
            "stored": {name: dict(outcomes) for name, outcomes in self.stored.items()},
        }
