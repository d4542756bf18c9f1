"""Times as the store keeps them, in milliseconds since 1970, and local hours and days."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, time, timedelta, timezone, tzinfo
from typing import Literal

Period = Literal["hour", "day"]


def milliseconds_of(moment: datetime | str) -> int:
    parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return round(parsed.timestamp() * 1000)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


def period_starts(since: datetime, period: Period, zone: tzinfo) -> Iterator[datetime]:
    """Yields the start of the local hour or day that holds `since`, and of each one after it."""
    local = since.astimezone(zone)
    start = local.replace(minute=0, second=0, microsecond=0).astimezone(timezone.utc)
    day = local.date()
    while True:
        if period == "day":  # a day has 23 or 25 hours when the clocks change
            start = datetime.combine(day, time(), zone).astimezone(timezone.utc)
            day += timedelta(days=1)
        yield start.astimezone(zone)
        start += timedelta(hours=1)
