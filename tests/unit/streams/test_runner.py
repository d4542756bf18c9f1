"""A stream's frames, with a stand-in for the detector."""

import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from boxcar.core.errors import ServerError, UnavailableError
from boxcar.streams import publisher, runner
from boxcar.streams.detector_access import Answer
from boxcar.streams.event_store.states import stream_states
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import Overlay
from boxcar.streams.pipeline import Pipeline
from boxcar.streams.reporter import Outputs
from boxcar.streams.sources.source import Source
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.store import Folder
from boxcar.streams.stores.training_frames import TrainingFrames
from boxcar.vision.images import as_rgb

from tests.support.gateways import write_video
from tests.support.publishing import ListSink, publisher_at, until
from tests.support.stages import LABELS, description_of, detections, stream_of


class JustSwitched:
    """It still describes version 1, and version 2 answers."""

    def __init__(self):
        self.widths = []

    def labels(self):
        return {"detect": LABELS}

    def describe(self, name):
        return "detect", description_of()

    async def wait_for_description(self, name):
        pass

    async def detect(self, name, image, options):
        self.widths.append(as_rgb(image).shape[1])
        return Answer(detections([], (256, 256)), "detect", 2)


@asynccontextmanager
async def playing(video, detectors, folder, *sinks, **settings):
    clip = stream_of(**settings).model_copy(update={"source": Source("file", str(video), "clip")})
    overlay = Overlay(folder / "overlay.json", {"yard": clip}, {})
    stores = Snapshots(Folder(folder, 0)), TrainingFrames(Folder(folder, 0))
    streams = Streams(overlay, detectors, Outputs(publisher_at(folder, *sinks), *stores))
    await streams.start()
    try:
        yield streams
    finally:
        await streams.close()


async def final_status(streams):
    def status():
        return streams.describe("yard")["status"]

    await until(lambda: status()["state"] in ("finished", "failed") and not status()["pending"])
    await asyncio.sleep(0.01)
    return status()


def status_after(video, detectors, **settings):
    async def play(folder):
        async with playing(video, detectors, folder, **settings) as streams:
            return await final_status(streams)

    with TemporaryDirectory() as folder:
        return asyncio.run(play(Path(folder)))


def test_a_frame_shrunk_for_the_old_version_is_sent_again_whole(video):
    detectors = JustSwitched()
    assert status_after(video, detectors)["published"] == 20
    assert sorted(detectors.widths) == [64] * 20 + [256] * 20


def test_a_fault_in_a_stage_shows_in_the_status(video, monkeypatch):
    monkeypatch.setattr(Pipeline, "__call__", lambda *_: 1 / 0)
    status = status_after(video, JustSwitched())
    assert status["state"] == "failed" and "ZeroDivisionError" in status["error"]


class Recording(JustSwitched):
    def describe(self, name):
        return "detect", description_of(version=2, side=256)


def test_a_tiled_stream_sends_the_whole_frame_and_its_tiles(video):
    detectors = Recording()
    assert status_after(video, detectors, tile=160)["published"] == 20
    assert sorted(detectors.widths) == [160] * 80 + [256] * 20


class Failing(Recording):
    def __init__(self, errors):
        self.errors = errors

    async def detect(self, name, image, options):
        if error := next(self.errors, None):
            raise error
        return Answer(detections([], (256, 256)), "detect", 2)


def test_a_recording_moves_on_from_a_frame_that_always_fails(video, monkeypatch):
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    status = status_after(video, Failing(repeat(ServerError("500"))))
    assert (status["published"], status["dropped"]["detector"]) == (0, 20)


def test_a_recording_waits_for_a_detector_that_is_away(video, monkeypatch):
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    assert status_after(video, Failing(repeat(UnavailableError("away"), 200)))["published"] == 20


async def test_a_recording_goes_on_where_it_was_and_plays_again_only_when_asked(video, tmp_path):
    sink, detectors = ListSink(), Recording()
    async with playing(video, detectors, tmp_path, sink, max_fps=50) as streams:
        await until(lambda: len(sink.events) >= 3)
        await streams.patch("yard", {"options": {"iou": 0.5}}, lambda _: None)
        await until(lambda: len(sink.events) >= 9)
    assert len(sink.events) < 20
    for _ in ("the rest", "nothing"):
        async with playing(shutil.copy(video, tmp_path), detectors, tmp_path, sink) as streams:
            status = await final_status(streams)
    assert [event["frame"] for event in sink.events] == list(range(20)) and status["read"] == 0
    async with playing(video, detectors, tmp_path, sink) as streams:
        streams.runners["yard"].replay()
        await final_status(streams)
    assert len(set(sink.ids)) == len(sink.ids) == 40


async def test_another_file_under_the_same_name_plays_from_its_start(tmp_path):
    for frames in (5, 7):
        clip = write_video(tmp_path / "clip.mp4", frames)
        async with playing(clip, Recording(), tmp_path) as streams:
            assert (await final_status(streams))["published"] == frames


async def test_a_deleted_stream_has_a_history_while_the_disk_hangs(video, tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "_MAX_SAVE_WAIT_SECONDS", 0.01)
    disk = asyncio.Event()
    async with playing(video, Recording(), tmp_path, paused=True) as streams:
        monkeypatch.setattr(streams.outputs.publisher.store, "write", lambda *_, **__: disk.wait())
        await until(lambda: streams.outputs.publisher.states)
        shed = {"source": "rtsp://127.0.0.1:9/a", "paused": True}
        await streams.put("shed", shed, lambda _: None)
        await streams.delete("shed", lambda _: None)
        known = [name in await streams.with_history() for name in ("shed", "never")]
        disk.set()
    assert known == [True, False]


async def test_a_deletion_is_stored_when_it_returns(video, tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "events.sqlite3")) as database:
            return stream_states(database)["yard"]

    async with playing(video, Recording(), tmp_path) as streams:
        assert (await final_status(streams))["published"] == 20
        await streams.outputs.publisher.saved()
        assert stored().progress
        await streams.delete("yard", lambda _: None)
        assert stored().progress is None  # so a kill now cannot make it go on from there
