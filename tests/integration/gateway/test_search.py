"""Searching for objects in the history, by their attributes."""

import csv

import pytest

from boxcar.streams.stages.counts import series_of
from boxcar.streams.stream_state import StreamState

from tests.support.gateways import serving
from tests.support.history import write_history
from tests.support.stages import EVERYWHERE, RIGHT_HALF


def car(minute, plate, zone="gate", **more):
    said = {
        key: {"value": each, "score": 0.9} for key, each in {"text": plate, **more}.items() if each
    }
    fields = {"type": "entered", "zone": zone, "label": "car", "track_id": minute}
    return f"2026-03-01T09:{minute:02}:00+00:00", fields | {"attributes": said}


NORTH = [car(1, "AB 123-CD", colour="red"), car(3, "=1+1"), car(5, ""), car(7, "ab123cd")]
GONE = [car(2, "AB123CD", "exit", colour="blue,red"), car(4, "ZZ9", "exit", colour="blue")]


def counted(past):
    return StreamState(counts=[(series_of(past[0][1]), len(past))])


@pytest.fixture(scope="module")
def site(triton, tiny_repository, video, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    for stream, past in {"north": NORTH, "gone": GONE}.items():
        write_history(folder / "streams.events.sqlite3", stream, past, counted(past))
    north = {"id": "north", "source": str(video), "paused": True}
    north |= {"zones": {"gate": {"polygon": EVERYWHERE}}}
    with serving(tiny_repository, folder, [north], "--events-days=36500") as gateway:
        yield gateway


def minutes(reply):
    return [each["track_id"] for each in reply.json]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", [7, 5, 4, 3, 2, 1]),
        ("where=text:ab-123+cd", [7, 2, 1]),
        ("where=text:AB123CD&where=text:zz9", [7, 4, 2, 1]),
        ("where=text:AB123CD&where=colour:red", [2, 1]),
        ("where=colour:red&where=colour:blue", [4, 2, 1]),
        ("where=text:none", [5]),
        ("where=text:AB123", []),
        ("where=text:AB123CD&zone=exit", [2]),
        ("where=text:AB123CD&until=2026-03-01T09:02:00Z", [1]),
        ("label=Car&track_id=3&track_id=4", [4, 3]),
        ("label=person", []),
    ],
)
def test_all_streams_are_searched_a_page_at_a_time(query, expected, site):
    assert minutes(site.get(f"/events/search?{query}")) == expected
    query, paged = f"?{query}&limit=1", []
    while query:
        paged += minutes(reply := site.get(f"/events/search{query}"))
        query = reply.headers.get("Link", "").partition(">")[0][1:]
    assert paged == expected


def test_one_stream_is_searched_and_a_removed_one_is_listed(site):
    assert minutes(site.get("/streams/gone/events?where=text:AB123CD")) == [2]
    assert site.get("/events/search?track_id=2").json[0]["stream"] == "gone"
    listed = [{"id": "gone", "removed": True}, {"id": "north", "removed": False}]
    assert site.get("/events/streams").json == listed


def test_events_as_csv(site):
    reply = site.get("/streams/north/events?format=csv")
    rows = list(csv.DictReader(reply.body.decode().splitlines()))
    assert [row["text"] for row in rows] == ["ab123cd", "", "'=1+1", "AB 123-CD"]
    assert (rows[3]["stream"], rows[3]["zone"], rows[3]["colour.score"]) == ("north", "gate", "0.9")


@pytest.mark.parametrize("where", ["AB123CD", "text:", ":AB"])
def test_a_filter_without_both_halves_is_refused(where, site):
    assert "like text:AB123CD" in site.get(f"/events/search?where={where}").refused(400)


def test_a_mistyped_key_is_refused(site):
    assert "under: colour, text" in site.get("/events/search?where=color:red").refused(400)


def test_a_zone_cannot_ask_a_plain_detector_for_attributes(site):
    refusal = site.call("PATCH", "/streams/north", {"zones": {"gate": {"where": {"text": "A"}}}})
    assert "Serve a pipeline" in refusal.refused(400)


def test_a_new_zone_with_a_deleted_ones_name_has_none_of_its_events(site, video):
    def zones(**changes):
        return site.call("PATCH", "/streams/north", {"zones": changes}).json["status"]

    zones(gate=None, way={"polygon": RIGHT_HALF, "id": "gate"})
    assert minutes(site.get("/streams/north/events?zone=way")) == [7, 5, 3, 1]
    zones(way=None)
    names = [each["name"] for each in zones(way={"polygon": EVERYWHERE})["places"]]
    assert names == ["way", "way (deleted)"]
    assert minutes(site.get("/streams/north/events?zone=way")) == []
    assert minutes(site.get("/streams/north/events?zone=way+(deleted)")) == [7, 5, 3, 1]
