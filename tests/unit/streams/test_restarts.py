"""A stream goes on from what the store has, whenever it was killed."""

import shutil
from contextlib import asynccontextmanager

import av
import numpy as np
import pytest

from boxcar.core.options import Options
from boxcar.streams.detector_access import Answer
from boxcar.streams.event_store.queries import stored_series
from boxcar.streams.event_store.times import iso_time
from boxcar.streams.intake import Taken
from boxcar.streams.pipeline import FramePlan
from boxcar.streams.reporter import Outputs, Reporter, Result, close_visits_left_open
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.store import Folder
from boxcar.vision.video.frame import Frame

from tests.support.publishing import ListSink, publishing, until
from tests.support.stages import EVERYWHERE, description_of, detections, stream_of, thing, walk

DOOR = {"zones": {"door": {"polygon": EVERYWHERE}}}
FRAME = Frame(av.VideoFrame.from_ndarray(np.zeros((50, 100, 3), np.uint8)), 1)
NOON = 4_000_000_000


@asynccontextmanager
async def reporting(folder, sink, **settings):
    async with publishing(folder, sink) as publisher:
        close_visits_left_open(publisher)
        snapshots = Snapshots(Folder(folder / "snapshots", 2**20))
        yield Reporter(stream_of(**settings), Outputs(publisher, snapshots, None)), publisher


def report(reporter, frames):
    for number, things in enumerate(frames):
        result = Result(
            Answer(detections(things), "detect", 1),
            FramePlan({}, None, None, Options(), description_of()),
        )
        with reporter.reporting(
            Taken(FRAME, number, NOON + number / 10, number / 10), result, False
        ):
            pass


def entries(sink):
    return [each for event in sink.events for each in event["events"]]


async def test_an_open_visit_is_cut_when_it_was_last_seen_and_ids_never_repeat(tmp_path):
    async with reporting(tmp_path / "first", ListSink(), **DOOR) as (reporter, publisher):
        report(reporter, [[thing(0.5)]] * 11 + [[]] * 5)
        await publisher.saved()
        killed = shutil.copytree(tmp_path / "first", tmp_path / "killed")
        report(reporter, [[thing(0.2), thing(0.8)]])  # their ids are published, and never written
        published = reporter.pipeline.next_track_id
    async with reporting(killed, sink := ListSink(), **DOOR) as (reporter, _):
        report(reporter, [[thing(0.5)]] * 5)
    entered, left, again = entries(sink)
    assert (left["type"], left["cut"], left["seconds"]) == ("left", True, 1)
    assert (left["captured_at"], left["track_id"]) == (iso_time(NOON + 1), entered["track_id"])
    assert again["track_id"] >= published
    counts = {"entered": 2, "left": 1, "dwelling": 0, "occupancy": 1}
    assert reporter.status()["zones"]["door"] == counts


async def test_a_line_renamed_in_the_file_keeps_its_history_and_a_moved_one_its_directions(
    tmp_path,
):
    upright, flat = {"points": [[0.5, 0], [0.5, 1]]}, {"points": [[0, 0.4], [1, 0.6]]}
    async with reporting(tmp_path, ListSink(), lines={"a": upright}) as (reporter, _):
        report(reporter, walk(0.2, 0.8, 20))
    for line in (upright, flat):
        async with reporting(tmp_path, ListSink(), lines={"b": line}) as (reporter, publisher):
            assert reporter.status()["lines"] == {"b": {"left": 0, "right": 1}}
            await publisher.saved()
            series = await publisher.store.database.run(lambda db: stored_series("yard", db))
            assert list(series) == [("line", reporter.status()["places"][0]["id"], "right")]


@pytest.mark.parametrize("can_write", [True, False])
async def test_an_event_names_only_a_snapshot_that_is_written(can_write, tmp_path):
    if not can_write:
        (tmp_path / "snapshots").touch()
    async with reporting(tmp_path, sink := ListSink(), **DOOR, snapshots=True) as (reporter, _):
        report(reporter, [[thing(0.5)]] * 5)
        await until(lambda: entries(sink))
        written = [f"/snapshots/{each.name}" for each in tmp_path.glob("snapshots/*.jpg")]
    assert [entries(sink)[0]["snapshot"]] == (written if can_write else [None])
