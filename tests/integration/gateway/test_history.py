"""Looking up events and counts."""

import csv

import pytest

from tests.support.gateways import serving
from tests.support.history import write_history
from tests.support.stages import EVERYWHERE

DOOR = "=door"
ENTERED, LEFT = ({"type": kind, "zone": DOOR} for kind in ("entered", "left"))
PAST = [
    ("2026-03-01T09:10:00+00:00", ENTERED | {"snapshot": "/snapshots/aaaaaaaaaaaa-1.jpg"}),
    ("2026-03-01T09:10:00+00:00", ENTERED),
    ("2026-03-01T09:40:00+00:00", LEFT),
    ("2026-03-01T11:00:00+00:00", {"type": "crossed", "line": "gate", "direction": "up"}),
    ("2026-03-01T18:40:00+00:00", ENTERED),
]
DAY = "since=2026-03-01&until=2026-03-02"


@pytest.fixture(scope="module")
def site(triton, tiny_repository, video, tmp_path_factory):
    """The line `gate` has since been deleted."""
    folder = tmp_path_factory.mktemp("history")
    write_history(folder / "streams.events.sqlite3", "hall", PAST)
    hall = {"id": "hall", "source": str(video), "paused": True}
    hall |= {"zones": {DOOR: {"polygon": EVERYWHERE}}}
    with serving(tiny_repository, folder, [hall], "--events-days=36500") as gateway:
        yield gateway


def numbers(reply):
    return [each["track_id"] for each in reply.json]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", [4, 3, 2, 1, 0]),
        ("since=2026-03-01T09:40:00Z&until=2026-03-01T18:40:00Z", [3, 2]),
        ("since=2026-03-01T12:00:00+01:00", [4, 3]),
        ("since=2026-03-02&tz=Asia/Kolkata", [4]),
        ("zone=%3Ddoor&type=entered", [4, 1, 0]),
        ("line=gate", [3]),
        ("type=left&type=crossed", [3, 2]),
    ],
)
def test_events_are_chosen(query, expected, site):
    assert numbers(site.get(f"/streams/hall/events?{query}")) == expected


def test_an_event_is_whole_but_for_a_snapshot_that_is_gone(site):
    assert site.get("/streams/hall/events").json[-1] == ENTERED | {
        **{"id": "old-0", "track_id": 0, "label": "person", "snapshot": None},
        **{"captured_at": "2026-03-01T09:10:00.000+00:00", "position": None},
    }


def test_pages_skip_and_repeat_nothing(site):
    query, pages = "?type=entered&limit=1", []
    while query:
        pages.append(numbers(reply := site.get(f"/streams/hall/events{query}")))
        query = reply.headers.get("Link", "").partition(">")[0][1:]
    assert pages == [[4], [1], [0]]


def test_counts_by_hour(site):
    rows = site.get(f"/streams/hall/counts?by=hour&{DAY}").json
    assert len(rows) == 24 * 4
    assert [(row["start"][11:], row["type"], row["count"]) for row in rows if row["count"]] == [
        ("09:00:00+00:00", "entered", 2),
        ("09:00:00+00:00", "left", 1),
        ("11:00:00+00:00", "crossed", 1),
        ("18:00:00+00:00", "entered", 1),
    ]
    assert len(site.get("/streams/hall/counts?type=entered").json) == 24


def test_counts_by_local_day_as_csv(site):
    query = "by=day&since=2026-03-01&until=2026-03-03&tz=Asia/Kolkata&type=entered"
    reply = site.get(f"/streams/hall/counts?{query}&format=csv")
    assert list(csv.reader(reply.body.decode().splitlines())) == [
        ["start", "zone", "line", "type", "direction", "count"],
        ["2026-03-01T00:00:00+05:30", "'=door", "", "entered", "", "2"],
        ["2026-03-02T00:00:00+05:30", "'=door", "", "entered", "", "1"],
    ]
    assert site.get(f"/streams/hall/counts?{query}", Accept="text/csv").body == reply.body


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("events?from=2026-03-01", "no parameter 'from'. Its parameters are since"),
        ("events?since=2026-03-01&since=2026-03-02", "twice"),
        ("events?since=2026-03-01&until=2026-03-01", "the next day"),
        ("events?zone=door", "Its zones are '=door'"),
        ("events?type=came", "type: "),
        ("events?limit=1001", "limit: "),
        ("events?cursor=x", "cursor: "),
        ("counts?by=week", "'hour' or 'day'"),
        ("counts?since=1980-01-01", "shorter time"),
    ],
)
def test_a_bad_query_names_its_cause(query, cause, site):
    assert cause in site.get(f"/streams/hall/{query}").refused(400)


def test_every_route_refuses_an_unknown_parameter(site):
    for path, methods in site.get("/openapi.json").json["paths"].items():
        for method in methods:
            url = path.format(id="hall", name="detect")
            refusal = site.call(method.upper(), f"{url}?typo=1", b"" if method == "get" else b"x")
            assert "typo" in refusal.refused(400)


def test_a_change_is_refused_if_another_came_first(site):
    read = {"If-Match": site.get("/streams/hall").headers["ETag"]}
    assert site.call("PATCH", "/streams/hall", {"metadata": 1}, read).status == 200
    for method in ("PATCH", "PUT", "DELETE"):
        site.call(method, "/streams/hall", {"metadata": 2}, read).refused(412)
    site.call("PUT", "/streams/hall", {}, {"If-None-Match": "*"}).refused(412)
    assert site.get("/streams/hall").json["metadata"] == 1


def test_a_deleted_stream_keeps_its_history(site):
    with site.stream("shed", source="rtsp://127.0.0.1:9/a", paused=True):
        assert "is live" in site.call("POST", "/streams/shed/replay").refused(400)
    assert site.get("/streams/shed/events").json == []
    site.get("/streams/never/events").refused(404)
