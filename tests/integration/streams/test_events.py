"""Zones on a real server: from a camera or a file to the sinks, the stores and the API."""

import io
import json
from itertools import islice

import pytest
from benchmarks.fixtures.receivers import Mosquitto, webhook_receiver
from benchmarks.fixtures.traffic import wait_for
from PIL import Image

from tests.support.gateways import serving, wait_for_more, write_visits
from tests.support.in_process import error_line, run
from tests.support.stages import EVERYWHERE

RED = {"polygon": EVERYWHERE, "classes": ["red"]}
KEY = {"X-API-Key": "k"}


def entries_in(events):
    return [each for event in events for each in event["events"]]


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    return write_visits(tmp_path_factory.mktemp("visits") / "visits.mp4")


def test_a_cameras_events_reach_each_sink_through_the_others_absence(
    triton, program, tiny_repository, rtsp, visits, tmp_path
):
    program("mosquitto")
    yard = {"id": "yard", "source": rtsp.url("yard"), "zones": {"door": RED}, "snapshots": True}
    yard |= {"track": {"patience": 0.1}, "publish": "events", "collect": {"classes": "red"}}
    with Mosquitto() as broker, broker.subscribed() as heard, webhook_receiver() as receiver:
        flags = (f"--mqtt={broker.url()}", f"--webhook={receiver.url}", "--api-key=k")
        with (
            rtsp.camera("yard", visits, 15),
            serving(tiny_repository, tmp_path, [yard], *flags) as gateway,
        ):
            gateway.headers = KEY
            wait_for(lambda: "boxcar/yard/events" in heard)
            broker.stop()
            before = len(receiver.posts)
            wait_for(lambda: len(receiver.posts) > before + 1)
            assert gateway.status("yard")["error"].startswith("MQTT takes no events")
            receiver.status = 503
            broker.start()
            wait_for(lambda: len(set(heard["boxcar/yard/events"])) > len(receiver.posts))
            receiver.status = 200
            assert gateway.call("PATCH", "/streams/yard", {"paused": True}).status == 200
            is_inside = gateway.get("/streams/yard/events").json[0]["type"] == "entered"
            metrics = lambda: gateway.get("/metrics").body.decode()  # noqa: E731
            wait_for(lambda: metrics().count("_buffered 0.0") == 2)
            posted = [post.body.decode() for post in receiver.posts]
            wait_for(lambda: list(dict.fromkeys(heard["boxcar/yard/events"])) == posted, 10)

            entries, status = entries_in(receiver.events("yard")), gateway.status("yard")
            count = status["zones"]["door"]["entered"]
            assert [each["type"] for each in entries] == (["entered", "left"] * count)[
                : 2 * count - is_inside
            ]
            assert len({each["id"] for each in entries}) == len(entries)
            assert status["quiet"] > status["published"] and status["pending"] == 0
            assert status["dropped"]["mqtt"] == status["dropped"]["webhook"] == 0
            series = 'boxcar_zone_events_total{stream="yard",type="left",zone="door"}'
            assert f"{series} {count - is_inside}.0" in metrics()
            assert gateway.get("/streams/yard/events").json[0]["id"] == entries[-1]["id"]
            snapshot = entries[0]["snapshot"]
            assert Image.open(io.BytesIO(gateway.get(snapshot).body)).size == (256, 256)
            assert gateway.get(snapshot, **{"X-API-Key": "other"}).status == 401
            assert gateway.get("/snapshots/..%2Fstreams.yaml").status == 404
            assert len(list(tmp_path.glob("streams.collect/*/images/train/yard@*.jpg"))) == 1

            wait_for(lambda: heard["boxcar/status"][-1] == "online")
            said = len(heard["boxcar/status"])
            gateway.process().kill()
            wait_for(lambda: heard["boxcar/status"][said:] == ["offline", "online"])
            status = gateway.status("yard")
            assert (status["state"], status["zones"]["door"]["left"]) == ("paused", count)
            assert "s3cret" not in gateway.served.log and "hunter2" not in gateway.served.log


def test_a_recording_is_paused_and_edited_in_place(triton, tiny_repository, visits, tmp_path):
    clip = {"id": "clip", "source": str(visits), "max_fps": 10, "paused": True, "track": True}
    clip |= {"options": {"confidence": 0.8}}
    with serving(tiny_repository, tmp_path, [clip]) as gateway, gateway.events() as events:

        def patch(**changes):
            return gateway.call("PATCH", "/streams/clip", changes)

        assert "nearest class" in patch(zones={"door": RED | {"classes": "rde"}}).refused(400)
        assert "not a setting of the stream" in patch(webhook="http://127.0.0.1:9").refused(400)
        assert patch(paused=False).json["max_fps"] == 10
        wait_for_more(gateway, "clip")
        assert patch(paused=True, zones={"door": RED}).json["status"]["state"] == "paused"
        assert patch(paused=False, zones={"door": {"dwell": 60}}).status == 200
        seen = list(islice(events, 31))
    assert [event["frame"] for event in seen] == [*range(30), 29]
    assert {each["label"] for event in seen for each in event["detections"]} == {"red"}
    assert entries_in(seen[-1:])[0].items() >= {"type": "left", "cut": True}.items()
    stored = json.loads((tmp_path / "streams.overlay.json").read_text())
    assert stored["streams"] == {} and stored["patches"]["clip"].keys() == {"paused", "zones"}


def test_detect_tries_a_streams_settings_on_a_recording(server, visits, photo, tmp_path):
    stream = {"id": "a", "source": "rtsp://camera/main", "track": {"patience": 0.1}}
    (tmp_path / "s.yaml").write_text(json.dumps([stream | {"zones": {"door": RED}}]))
    flags = ("--url", server.url, "--streams=s.yaml", "--line", "gate=0,0.9,1,0.9")
    outputs = ("--csv=out.csv", "--annotate=drawn", "--metrics=m.json", "--resume")
    counts = "visits.mp4, zone door: 2 entered, 2 left, 0 dwelling\n"
    for _ in ("whole", "resumed"):
        assert counts in run("detect", visits, *flags, *outputs, cwd=tmp_path).stdout
    rows = (tmp_path / "out.csv").read_text().splitlines()
    assert rows[0].endswith(",track_id,time") and rows[1].endswith(",1,0.0")
    assert (tmp_path / "drawn/visits.mp4").stat().st_size
    printed = run("detect", visits, *flags, cwd=tmp_path).stdout
    assert "red #3 left door after 0.9 s (the video ends)\n" in printed
    assert "need videos" in error_line(run("detect", photo, "--track"), 2)
