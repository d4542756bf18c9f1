"""Dates and times in a query, and local hours and days."""

from datetime import datetime
from itertools import islice

import pytest

from boxcar.core.errors import RequestError
from boxcar.gateway.parameters import moment, time_zone
from boxcar.streams.event_store.times import period_starts

PARIS = time_zone("Europe/Paris")


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-30",
        "2026-12-30 00:00",
        "2026-12-29T23:00:00Z",
        "2026-12-30T02:00:00+03:00",
        "2026-12-30T02:00:00.000 03:00",
        "1798585200",
    ],
)
def test_the_ways_to_write_a_time(text):
    assert moment("since", text, PARIS).timestamp() == 1_798_585_200


@pytest.mark.parametrize("text", ["", "yesterday", "20261230", "30/12/2026", "9999-12-31"])
def test_any_other_is_refused(text):
    with pytest.raises(RequestError, match="since is a date or a time"):
        moment("since", text, PARIS)


@pytest.mark.parametrize("name", ["", "Paris", "Europe", "../etc/passwd", "\0"])
def test_an_unknown_time_zone(name):
    with pytest.raises(RequestError, match="like Europe/Paris"):
        time_zone(name)


@pytest.mark.parametrize(
    ("zone", "period", "expected"),
    [
        ("Europe/Paris", "hour", ["25T02:00:00+02:00", "25T02:00:00+01:00"]),
        ("Europe/Paris", "day", ["25T00:00:00+02:00", "26T00:00:00+01:00"]),
        ("Asia/Kathmandu", "hour", ["25T06:00:00+05:45", "25T07:00:00+05:45"]),
    ],
)
def test_periods_follow_the_local_clock(zone, period, expected):
    starts = period_starts(
        datetime.fromisoformat("2026-10-25T00:40+00:00"), period, time_zone(zone)
    )
    assert [each.isoformat()[8:] for each in islice(starts, 2)] == expected
