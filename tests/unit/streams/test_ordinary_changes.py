"""What streams must not lose when models, clocks and files change around them."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from boxcar.core.errors import FileError
from boxcar.streams import runner
from boxcar.streams.detector_access import Answer
from boxcar.streams.event_store import queries, retention, store
from boxcar.streams.replicas import Replica
from boxcar.streams.stream_state import StreamState
from boxcar.streams.tally import Tally

from tests.support.publishing import ListSink, frame_event, publishing, until
from tests.support.stages import EVERYWHERE, LABELS, description_of, detections, thing
from tests.unit.streams.test_event_store import DAY, ask, fill, stored_events
from tests.unit.streams.test_runner import final_status, playing

DOOR = {"door": {"polygon": EVERYWHERE}}


class Served:
    def __init__(self, *names):
        self.models = dict.fromkeys(names, description_of(side=256))

    def labels(self):
        return {name: each.labels for name, each in self.models.items()}

    def describe(self, name):
        return name, self.models[name]

    async def wait_for_description(self, name):
        pass

    async def detect(self, name, image, options):
        return Answer(detections([thing(0.5)], (256, 256)), name, self.models[name].version)


@pytest.fixture(autouse=True)
def short_retries(monkeypatch):
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0.01)


def status_of(streams):
    return streams.describe("yard")["status"]


async def test_a_stream_stays_with_its_detector_whatever_else_is_served(video, tmp_path, log):
    sink, served = ListSink(), Served("cars")
    async with playing(video, served, tmp_path, sink, paused=True) as streams:
        served.models = Served("faces", "detect").models
        await streams.patch("yard", {"paused": False}, lambda _: None)
        await until(lambda: "cars, is no longer served" in (status_of(streams)["error"] or ""))
        served.models = Served("cars", "faces", "detect").models
        await streams.patch("yard", {"metadata": 1}, lambda _: None)
        assert (await final_status(streams))["model"] == "cars"
    for names in (("cars", "faces", "detect"), ("other",)):
        async with playing(video, Served(*names), tmp_path, sink) as streams:
            streams.runners["yard"].replay()
            await final_status(streams)
    assert [event["model"] for event in sink.events] == ["cars"] * 40 + ["other"] * 20
    assert "now uses other, as cars is not served" in log.text


@pytest.mark.parametrize(
    "settings",
    [{"options": {"classes": "person"}}, {"zones": {"a": DOOR["door"] | {"classes": "person"}}}],
)
async def test_a_recording_waits_out_a_version_without_its_class(settings, video, tmp_path):
    sink, served = ListSink(), Served("detect")
    async with playing(video, served, tmp_path, sink, max_fps=100, **settings) as streams:
        await until(lambda: sink.events)
        good = served.models["detect"]
        served.models["detect"] = replace(good, labels=LABELS[1:], version=2)
        await until(lambda: status_of(streams)["state"] == "failing")
        await asyncio.sleep(0.3)
        served.models["detect"] = good
        status = await final_status(streams)
    assert (status["error"], status["dropped"]["detector"]) == (None, 0)
    frames = [(e["frame"], e["model_version"]) for e in sink.events if e["detections"]]
    assert frames == [(n, 1) for n in range(20)]


async def test_a_revision_differs_by_source_and_outlasts_a_restart(video, tmp_path):
    sources, revisions = ("u:a@127.0.0.1:9/a", "u:a@127.0.0.1:9/b", "u:b@127.0.0.1:9/b"), []
    async with playing(video, Served("detect"), tmp_path, paused=True) as streams:
        own = streams.revision("yard")
        for source in sources:
            await streams.put(
                "shed", {"source": f"rtsp://{source}", "paused": True}, revisions.append
            )
        assert len({*revisions, streams.revision("shed")}) == 4
    async with playing(video, Served("detect"), tmp_path, paused=True) as streams:
        assert streams.revision("yard") == own


@pytest.mark.parametrize("field", [*StreamState.model_fields, None])
async def test_one_unreadable_field_costs_nothing_else(field, video, tmp_path, log):
    async with playing(video, Served("detect"), tmp_path, zones=DOOR) as streams:
        before = await final_status(streams)
        streams.outputs.publisher.mark_changed("other", StreamState(next_track_id=7).model_copy)
    state = json.loads(ask(tmp_path, "SELECT state FROM streams WHERE id = 'yard'"))
    damaged = json.dumps(state | {field: [[[]]]}) if field else b"\xff{"
    with closing(sqlite3.connect(tmp_path / "events.sqlite3")) as other, other:
        other.execute("UPDATE streams SET state = ? WHERE id = 'yard'", (damaged,))
    async with playing(video, Served("detect"), tmp_path, zones=DOOR, paused=True) as streams:
        reporter = streams.runners["yard"].reporter
        assert (
            status_of(streams)["zones"] == before["zones"] and reporter.pipeline.next_track_id > 1
        )
        assert reporter.progress().is_finished is (field not in ("progress", None))
        assert streams.outputs.publisher.states["other"].next_track_id == 7
    assert not list(tmp_path.glob("*.damaged-*")) and "cannot be read" in log.text


@pytest.mark.parametrize("leaps", [[365], [365, 365, 0], [-20_000, 365]])
async def test_a_wrong_clock_deletes_nothing(leaps, tmp_path, monkeypatch, log):
    async with publishing(tmp_path, ListSink(is_away=True)) as publisher:
        publisher.publish(frame_event("a", "entered", at=time.time() - 80 * DAY), Tally())
    true_time = time.time
    for days in leaps:
        monkeypatch.setattr(time, "time", lambda days=days: true_time() + days * DAY)
        await fill(tmp_path, 0)
    assert [ask(tmp_path, f"SELECT count(*) FROM {each}") for each in ("events", "queue")] == [1, 1]
    assert "365 days ahead" in log.text


async def test_after_a_long_stop_old_events_do_expire(tmp_path, monkeypatch):
    await fill(tmp_path, 3)
    later = time.time() + 100 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setattr(retention, "_CATCH_UP_RATE", 200 * DAY)
    monkeypatch.setattr(store, "_EXPIRY_SECONDS", 0)
    async with publishing(tmp_path):
        await until(lambda: not ask(tmp_path, "SELECT count(*) FROM events"))
    assert ask(tmp_path, "SELECT count(*) FROM terms") == 0


async def test_a_store_that_began_with_an_unset_clock_expires_at_once(tmp_path, monkeypatch):
    with monkeypatch.context() as unset:
        unset.setattr(time, "time", lambda: 1000 * DAY)
        await fill(tmp_path, 3)
    await fill(tmp_path, 1)
    assert ask(tmp_path, "SELECT count(*) FROM events") == 1


async def test_a_search_reads_only_what_its_rarest_value_finds(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(queries, "json_object", lambda text: read.append(text) or json.loads(text))
    async with publishing(tmp_path) as publisher:
        for number in range(300):
            event, texts = frame_event(number, "entered"), {"colour": "red", "text": f"AB{number}"}
            event["events"][0]["attributes"] = {k: {"value": texts[k], "score": 1} for k in texts}
            publisher.publish(event, None)
        await publisher.saved()
        search = queries.Search({1: {}}, where={"colour": ["red"], "text": ["ab 5"]})
        newest = partial(search.newest, queries.Cursor(2**62, 0), 50)
        found, _ = await publisher.store.database.run(newest)
    assert [event["id"] for _, event in found] == ["5-0"] and len(read) == 1


async def test_an_embedding_is_small_and_comes_back_nearly_the_same(tmp_path):
    vector = np.random.default_rng(0).normal(size=512)
    vector = (vector / np.linalg.norm(vector)).round(6).tolist()
    attributes = {
        "front": {"value": vector},
        "age": {"value": [31.123456]},
        "back": {"value": vector[::-1]},
    }
    async with publishing(tmp_path) as publisher:
        for number in range(400):
            event = frame_event(number, "entered")
            event["events"][0]["attributes"] = attributes
            publisher.publish(event, None)
        await publisher.saved()
        first = (await publisher.store.database.run(stored_events))[0]["attributes"]
    assert first["age"] == attributes["age"] and first["front"].keys() == {"value"}
    assert np.allclose([first["front"]["value"], first["back"]["value"][::-1]], vector, atol=1e-4)
    assert (tmp_path / "events.sqlite3").stat().st_size < 400 * 2 * 2300


def owners(folder, *listed, count=2):
    replica = Replica(0, count).with_assignment(listed, folder / "replicas.json")
    return "".join(str(replica.owner(name)) for name in listed)


def test_no_change_to_the_file_moves_a_camera(tmp_path):
    assert owners(tmp_path, *"abcde") == "01010"  # as every earlier release assigned them
    assert owners(tmp_path, *"bcde") == "1010"
    through_the_api = "".join(str(Replica(0, 2).owner(name)) for name in "xyz")
    assert owners(tmp_path, *"xyzedcba") == f"{through_the_api}01010"
    assert owners(tmp_path, *"abcde", count=3) == "01201"


def test_a_damaged_assignment_is_not_guessed(tmp_path):
    (tmp_path / "replicas.json").write_text("{")
    with pytest.raises(FileError, match="Copy another replica's"):
        owners(tmp_path, "a")
