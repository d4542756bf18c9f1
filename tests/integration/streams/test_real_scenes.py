"""Visits and crossings in real videos, with YOLO11n."""

import json
import threading
import time
from datetime import datetime
from fractions import Fraction

import av
import pytest
from benchmarks.fixtures.receivers import Mosquitto, webhook_receiver
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.support.gateways import gateway_on
from tests.support.in_process import run
from tests.support.project import FREE

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("triton")]

VISITS = [7, 19, 24, 44, 52, 69, 76, 86, 93, 119, 124, 135]
TABLE = {"polygon": [[0.4, 0.1], [0.8, 0.1], [0.8, 1], [0.4, 1]], "classes": ["person"]}
SETTINGS = {
    "visits": {"zones": {"table": TABLE}},
    "cars": {"lines": {"middle": {"points": [[0, 0.5], [1, 0.5]]}}},
}


def recoded(source, target, step=1, still_frames=0):
    """Every `step`th frame as a camera would send it, after `still_frames` of the first."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        rate = Fraction(old.streams.video[0].average_rate) / step
        options = {"profile": "baseline", "preset": "veryfast", "crf": "15", "g": "5"}
        stream = new.add_stream("libx264", rate, options)
        stream.codec_context.width, stream.codec_context.height = 768, 432
        for number, frame in enumerate(old.decode(video=0)):
            if number % step:
                continue
            copies = 1 + still_frames if number == 0 else 1
            for _ in range(copies):
                new.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")))
        new.mux(stream.encode(None))
    return target


def assert_right(name, timed):
    if name == "cars":
        assert sorted(each["direction"] for _, each in timed) == ["down", "up", "up"]
    else:
        assert [each["type"] for _, each in timed] == ["entered", "left"] * 6
        assert [seconds for seconds, _ in timed] == pytest.approx(VISITS, abs=3)
    print(name, [round(seconds, 1) for seconds, _ in timed])


@pytest.mark.parametrize(
    ("name", "step"),
    [("visits", 5), ("cars", 5), ("cars", 1)],
)
def test_a_recording(yolo11n_repository, shared, name, step, tmp_path):
    video = shared / f"data/video/{name}.mp4"
    video = recoded(video, tmp_path / "few.mp4", step) if step > 1 else video
    (tmp_path / "s.yaml").write_text(
        json.dumps([{"id": "a", "source": str(video)} | SETTINGS[name]])
    )
    with boxcar.serve(repository=yolo11n_repository, **FREE) as server:
        done = run("detect", video, "--streams", tmp_path / "s.yaml", "--url", server.url, "--json")
    records = json.loads(done.stdout)
    assert_right(name, [(record["time"], each) for record in records for each in record["events"]])


@pytest.mark.parametrize(
    ("name", "step", "fps", "seconds", "outage"),
    [("visits", 2, 5, 139, 40), ("cars", 1, 12.5, 16, 0)],
)
def test_a_camera_while_the_broker_is_away_for_20_s(
    yolo11n_repository, shared, rtsp, name, step, fps, seconds, outage, tmp_path
):
    lead = 4  # seconds, in which the stream connects
    video = recoded(shared / f"data/video/{name}.mp4", tmp_path / "a.mp4", step, round(lead * fps))
    settings = {"source": rtsp.url(name), "snapshots": True, "publish": "events"} | SETTINGS[name]
    with (
        Mosquitto() as broker,
        broker.subscribed() as heard,
        webhook_receiver() as receiver,
        gateway_on(
            yolo11n_repository,
            f"--mqtt={broker.url()}",
            f"--webhook={receiver.url}",
            f"--streams-overlay={tmp_path}/changes.json",
        ) as gateway,
    ):
        with rtsp.camera(name, video, fps):
            began = time.time() + lead
            gateway.call("PUT", f"/streams/{name}", settings)
            time.sleep(lead + outage)
            broker.stop()
            comeback = threading.Timer(20, broker.start)
            comeback.start()
            time.sleep(seconds - outage + 2)
        comeback.join()
        posted = [post.body.decode() for post in receiver.posts]
        wait_for(lambda: list(dict.fromkeys(heard.get(f"boxcar/{name}/events", ()))) == posted)
        timed = [
            (datetime.fromisoformat(event["captured_at"]).timestamp() - began, each)
            for event in receiver.events(name)
            for each in event["events"]
        ]
        assert_right(name, timed)
        assert all(gateway.get(each["snapshot"]).body[:2] == b"\xff\xd8" for _, each in timed)
