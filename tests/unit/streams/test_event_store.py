"""The event store, on a real disk."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from boxcar.core.errors import FileError
from boxcar.streams.event_store import database
from boxcar.streams.event_store.database import Database, StoreError, inspect_before_start
from boxcar.streams.event_store.queries import Cursor, Search, stored_series
from boxcar.streams.stream_state import StreamState
from boxcar.streams.tally import Tally

from tests.support.publishing import ListSink, frame_event, publisher_at, publishing, until

DAY = 86_400


def ask(folder, query):
    with closing(sqlite3.connect(folder / "events.sqlite3")) as other:
        return other.execute(query).fetchone()[0]


def stored_events(connection):
    series = stored_series("gate", connection).items()
    search = Search({id: key.fields(key.place_id) for key, ids in series for id in ids})
    events, before = [], Cursor(2**62, 0)
    while before:
        found, before = search.newest(before, 10**6, connection)
        events += [event for _, event in found]
    return events


async def fill(folder, count):
    async with publishing(folder) as publisher:
        for number in range(count):
            publisher.publish(frame_event(number, "entered"), Tally())


async def test_an_event_is_on_disk_before_a_sink_has_it(tmp_path):
    class Checking(ListSink):
        async def deliver(self, batch):
            on_disk.extend(ask(tmp_path, "SELECT count(*) FROM events") for _ in batch)
            return await super().deliver(batch)

    on_disk = []
    async with publishing(tmp_path, sink := Checking()) as publisher:
        publisher.publish(frame_event("a", "entered"), Tally())
        publisher.publish(frame_event("b"), Tally())
    assert (on_disk, sink.ids) == ([1, 1], ["a", "b"])
    assert ask(tmp_path, "PRAGMA user_version") == 2


async def test_frames_wait_on_disk_with_no_stop_and_go_once_they_are_sent(tmp_path):
    async with publishing(tmp_path, sink := ListSink(is_away=True)) as publisher:
        publisher.publish(frame_event("a"), Tally())
        await until(lambda: ask(tmp_path, "SELECT count(*) FROM queue") == 1)
        sink.is_away = False
        await until(lambda: ask(tmp_path, "SELECT waiting_bytes FROM totals") == 0)


async def test_old_events_go_and_their_counts_stay(tmp_path, log):
    async with publishing(tmp_path, days=2) as publisher:
        for number in range(900):
            at = time.time() - DAY * (1 if number % 3 else 3) + number
            publisher.publish(frame_event(number, "entered", "left", at=at), Tally())
        await until(lambda: publisher.store.dropped == {("events", "age"): 600})
    assert ask(tmp_path, "SELECT count(*) FROM events") == 1200
    assert ask(tmp_path, "SELECT sum(count) FROM counts") == 1800
    assert "stored events, to keep within --events-days" in log.text


async def test_the_oldest_events_make_room(tmp_path, log):
    async with publishing(tmp_path, quota=2**18) as publisher:
        for number in range(9000):
            publisher.publish(frame_event(number, "entered", at=time.time() - 9000 + number), None)
        await until(lambda: publisher.store.dropped and publisher.store.used <= 2**18)
        kept = await publisher.store.database.run(stored_events)
    assert [each["id"] for each in kept] == [f"{8999 - n}-0" for n in range(len(kept))]
    assert 1000 < len(kept) == 9000 - publisher.store.dropped["events", "size"]
    assert (tmp_path / "events.sqlite3").stat().st_size <= 2**18
    assert ask(tmp_path, "SELECT sum(count) FROM counts") == 9000 and "--events-quota" in log.text


async def test_a_long_outage_costs_plain_frames_and_no_zones_event(tmp_path):
    sink, tally = ListSink(is_away=True), Tally()
    async with publishing(tmp_path, sink, quota=2**20) as publisher:
        for number in range(3000):
            kinds = ["entered"] if number % 100 == 0 else []
            publisher.publish(frame_event(number, *kinds, metadata="x" * 900), tally)
        await until(lambda: tally.dropped["list"] and publisher.store.used <= 2**20)
        sink.is_away = False
        await until(lambda: tally.published + tally.dropped["list"] == 3000)
    assert len(sink.ids) == tally.published and sink.ids[-1] == "2999"
    assert sum(len(event["events"]) for event in sink.events) == 30
    assert ask(tmp_path, "SELECT count(*) FROM events") == 30


async def test_with_a_full_disk_sinks_go_on_and_the_store_catches_up(tmp_path, log, monkeypatch):
    async def limit_pages(count):
        await publisher.store.database.run(
            lambda db: db.execute(f"PRAGMA max_page_count = {count}").fetchall()
        )

    monkeypatch.setattr("boxcar.streams.event_store.queue._MAX_IN_MEMORY", 400)
    async with publishing(tmp_path, sink := ListSink()) as publisher:
        await limit_pages(1)
        for number in range(500):
            publisher.publish(frame_event(number, "entered"), Tally())
            await until(lambda sent=number + 1: sent % 100 or len(sink.ids) == sent)
        assert "disk is full" in publisher.problem() and "disk is full" in log.text
        await limit_pages(10**6)
        await until(lambda: publisher.problem() is None)
    assert publisher.store.dropped == {("events", "disk"): 100}
    assert ask(tmp_path, "SELECT count(*) FROM events") == 400


@pytest.mark.parametrize("start", [0, 20_000], ids=["its header", "a page"])
async def test_a_damaged_store_is_kept_whole_under_another_name(start, tmp_path, log):
    await fill(tmp_path, 500)
    content = bytearray((file := tmp_path / "events.sqlite3").read_bytes())
    content[start : start + 9000] = b"\x07" * 9000
    file.write_bytes(content)
    await fill(tmp_path, 2)
    (kept,) = tmp_path.glob("*.damaged-*[0-9]")
    assert kept.read_bytes() == content and f"kept whole as {kept}" in log.text
    assert ask(tmp_path, "SELECT count(*) FROM events") == 2


async def test_damage_that_a_query_finds_starts_a_new_store_too(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_MAX_CHECKED_BYTES", 0)
    await fill(tmp_path, 3000)
    with (tmp_path / "events.sqlite3").open("r+b") as file:
        file.seek(-8192, 2)
        file.write(b"\x07" * 8192)
    async with publishing(tmp_path) as publisher:
        with pytest.raises(StoreError, match="malformed"):
            await publisher.store.database.run(stored_events)
        publisher.publish(frame_event("new", "entered"), Tally())
    assert list(tmp_path.glob("*.damaged-*")) and ask(tmp_path, "SELECT count(*) FROM events") == 1


async def test_a_newer_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "events.sqlite3")) as newer:
        newer.execute("PRAGMA user_version = 3")
    with pytest.raises(FileError, match="from a newer boxcar"):
        await publisher_at(tmp_path).open()
    with pytest.raises(FileError, match="from a newer boxcar"):
        inspect_before_start(tmp_path / "events.sqlite3")


async def test_the_checks_before_a_start_read_the_states_without_a_full_open(tmp_path, monkeypatch):
    async with publishing(tmp_path) as publisher:
        publisher.mark_changed("gate", StreamState(model="cars").model_copy)
    monkeypatch.delattr(Database, "open")
    assert inspect_before_start(tmp_path / "events.sqlite3")["gate"]["model"] == "cars"


def test_the_checks_before_a_start_leave_a_damaged_store_to_the_gateway(tmp_path, log):
    (file := tmp_path / "events.sqlite3").write_bytes(b"\x07" * 9000)
    assert inspect_before_start(file) == {}
    assert file.read_bytes() == b"\x07" * 9000
    assert log.text == ""


async def test_two_servers_never_share_a_store(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_MAX_LOCK_WAIT_SECONDS", 0.1)
    async with publishing(tmp_path):
        with pytest.raises(FileError, match="Another server uses"):
            await publisher_at(tmp_path).open()
        with pytest.raises(FileError, match="Another server uses"):
            inspect_before_start(tmp_path / "events.sqlite3")


async def test_where_no_file_can_be_made_it_says_so_and_goes_on(tmp_path):
    (tmp_path / "file").touch()
    async with publishing(tmp_path / "file", sink := ListSink()) as publisher:
        publisher.publish(frame_event("a", "entered"), Tally())
        await asyncio.wait_for(publisher.saved(), 10)
        assert len(await publisher.store.database.run(stored_events)) == 1
    assert "kept only in memory" in publisher.problem() and sink.ids == ["a"]
