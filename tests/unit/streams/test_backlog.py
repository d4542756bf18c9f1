"""Which of a camera's frames are decoded, on real H.264."""

import time

import av
import numpy as np
import pytest

from boxcar.streams import decoding
from boxcar.streams.backlog import Backlog, Waiting
from boxcar.streams.sources.capture import Connection, Live
from boxcar.vision.video.reader import open_video


class Camera:
    """Frame n has the grey level 5 n, and every tenth is a keyframe."""

    def __init__(self, path, b_frames):
        with av.open(str(path), "w") as container:
            settings = f"keyint=10:scenecut=0:b-adapt=0:qp=5:bframes={b_frames}"
            stream = container.add_stream("libx264", 10, {"x264-params": settings})
            stream.codec_context.width = stream.codec_context.height = 32
            for number in range(50):
                pixels = np.full((32, 32, 3), 5 * number, np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode(None))
        with open_video(str(path)) as video:
            self.packets = list(video.container.demux(video.stream))
        self.dropped, self.taken, self.sent = [], 0, 0
        self.backlog = Backlog(Connection(video), self.dropped.append)

    def send(self, count, age=0):
        for packet in self.packets[self.sent : self.sent + count]:
            live = Live(packet, time.time() - age, 0, self.backlog.connection)
            self.backlog.add(Waiting(live, self.sent, "busy"))
            self.sent += 1

    def shown(self, job):
        frame, _, dropped, _ = job()
        self.dropped += dropped
        if frame is not None:
            self.taken += 1
        assert self.taken + len(self.dropped) + len(self.backlog) == self.sent
        return frame and round(frame.pixels().mean() / 5)

    def newest(self):
        return self.shown(self.backlog.newest())

    def cheapest(self, waited=0):
        return self.shown(self.backlog.cheapest(time.time() - waited))


def test_nothing_before_the_newest_keyframe_is_decoded(tmp_path):
    camera = Camera(tmp_path / "a.mp4", 0)
    camera.send(4)
    assert camera.newest() == 3
    camera.send(21)
    assert len(camera.backlog) == 5
    assert [camera.cheapest(), camera.cheapest(), camera.newest()] == [20, 21, 24]


def test_no_frame_from_before_a_jump_comes_out_of_the_reordering(tmp_path):
    camera = Camera(tmp_path / "a.mp4", 3)
    camera.send(6)
    assert camera.newest() == 3
    camera.send(27)
    assert camera.cheapest() == 30
    camera.send(7)
    assert 35 <= camera.newest() <= 37


def test_a_camera_that_is_too_far_behind_waits_for_a_keyframe(tmp_path):
    camera = Camera(tmp_path / "a.mp4", 0)
    camera.send(3, age=2)
    assert camera.cheapest(waited=1.5) == 0  # it was fresh when its turn was asked for
    assert camera.cheapest() is None
    camera.send(7)
    assert not camera.backlog.has_picture
    camera.send(1)
    assert camera.cheapest() == 10


@pytest.mark.parametrize(
    ("busy", "streams", "keyframe_gap", "allowed"),
    [(True, 1, 1, True), (True, 40, 1, False), (True, 40, 10, True), (False, 40, 1, True)],
)
def test_catching_up_is_rationed_only_on_busy_cores(
    busy, streams, keyframe_gap, allowed, monkeypatch
):
    monkeypatch.setattr(decoding, "usable_cores", lambda: 2)
    monkeypatch.setattr(decoding, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(decoding, "_busy_seconds", lambda: 99 * time.monotonic() if busy else 0)
    shared = decoding.Decoding()
    shared.streams = streams
    shared.charge(0.4)
    time.sleep(0.01)
    assert shared.may_catch_up(keyframe_gap) == allowed
