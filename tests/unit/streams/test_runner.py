"""A stream's frames, with a stand-in for the detector."""

import asyncio
from dataclasses import replace
from itertools import repeat

from boxcar.core.errors import ServerError, UnavailableError
from boxcar.streams import runner
from boxcar.streams.detector_access import Answer
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import Overlay
from boxcar.streams.pipeline import Pipeline
from boxcar.streams.publisher import Publisher
from boxcar.streams.reporter import Outputs
from boxcar.streams.sources.source import Source
from boxcar.vision.images import as_rgb

from tests.support.stages import description_of, detections, stream_of


class JustSwitched:
    """It still describes version 1, and version 2 answers."""

    def __init__(self):
        self.widths = []

    def describe(self, name):
        return "detect", description_of()

    async def detect(self, name, image, options):
        self.widths.append(as_rgb(image).shape[1])
        return Answer(detections([], (256, 256)), "detect", 2)


def status_after(video, detectors, **settings):
    async def play():
        clip = replace(stream_of(**settings), source=Source("file", str(video), "clip"))
        overlay = Overlay(video.with_suffix(".json"), {"yard": clip}, {})
        streams = Streams(overlay, detectors, Outputs(Publisher([]), None, None))
        while True:
            await asyncio.sleep(0.01)
            status = streams.describe("yard")["status"]
            if status["state"] in ("finished", "failed") and not status["pending"]:
                return status

    return asyncio.run(asyncio.wait_for(play(), 30))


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
    monkeypatch.setattr(runner, "_DETECTOR_PAUSE", 0)
    status = status_after(video, Failing(repeat(ServerError("500"))))
    assert (status["published"], status["dropped"]["detector"]) == (0, 20)


def test_a_recording_waits_for_a_detector_that_is_away(video, monkeypatch):
    monkeypatch.setattr(runner, "_DETECTOR_PAUSE", 0)
    assert status_after(video, Failing(repeat(UnavailableError("away"), 200)))["published"] == 20
