"""Losing a camera, Redis or Triton harms nothing else. All three are real."""

import os
import signal
import time
from contextlib import ExitStack
from datetime import datetime
from typing import Any, NamedTuple

import pytest
from benchmarks.fixtures.cameras import PASSWORD
from benchmarks.fixtures.traffic import wait_for

from tests.support.gateways import Gateway, assert_lists, serving, wait_for_more, write_video
from tests.support.scenes import EXPECTED, IMAGE
from tests.support.stages import EVERYWHERE

PLACE = {"place": "North gate", "admin": "http://u:hunter2@h/"}
BUFFER = 20
ZONE = {"zones": {"all": {"polygon": EVERYWHERE}}}


class Site(NamedTuple):
    gateway: Gateway
    cameras: dict[str, Any]


@pytest.fixture
def site(triton, tiny_repository, rtsp, redis, video, tmp_path):
    """Two cameras that run, and one with a wrong password, which is named as the cause."""
    streams = [
        {"id": "gate", "source": rtsp.url("gate", "${PASS}"), "metadata": PLACE},
        {"id": "yard", "source": rtsp.url("yard"), "options": {"classes": ["blue"]}, **ZONE},
        {"id": "locked", "source": rtsp.url("gate", "wr0ng") + "?loginpas=hunter2"},
    ]
    flags = (f"--redis={redis.url}", f"--redis-buffer={BUFFER}")
    environment = os.environ | {"PASS": PASSWORD}
    with ExitStack() as stack:
        cameras = {n: stack.enter_context(rtsp.camera(n, video, 20)) for n in ("gate", "yard")}
        gateway = stack.enter_context(
            serving(tiny_repository, tmp_path, streams, *flags, env=environment)
        )
        for name in cameras:
            wait_for_more(gateway, name)
        wait_for(lambda: "401" in (gateway.status("locked")["error"] or ""))
        reconnects = gateway.status("gate")["reconnects"]
        yield Site(gateway, cameras)

        # Whatever went wrong, the gate's camera was not disturbed and no secret got out.
        if "gate" in cameras:
            assert gateway.status("gate")["reconnects"] == reconnects
        said = (gateway.get("/streams").body + gateway.get("/metrics").body).decode()
        for secret in ("s3cret", "wr0ng", "hunter2"):
            assert secret not in said + gateway.served.log


def assert_every_frame_is_counted(site, redis):
    """Silences the gate's camera, without closing its connection, so that the counts settle."""
    site.cameras.pop("gate").send_signal(signal.SIGSTOP)
    wait_for(lambda: site.gateway.status("gate")["state"] == "reconnecting")
    status = site.gateway.status("gate")
    frames = {event["frame"] for event in redis.events("gate")}
    assert status["read"] == status["published"] + sum(status["dropped"].values())
    assert max(frames) < status["read"]
    # Redis may have stored an event just before it died, and never said so.
    assert 0 <= len(frames) - status["published"] <= 2


def test_an_event_describes_its_frame(site, redis):
    event = redis.events("gate")[-1]
    assert_lists(event.pop("detections"), EXPECTED, score=0.05)
    assert 0 <= time.time() - datetime.fromisoformat(event.pop("captured_at")).timestamp() < 60
    assert event.pop("frame") >= 2
    assert event.pop("id") != redis.events("gate")[0]["id"]
    assert event == {
        **{"schema_version": 1, "stream": "gate", "model": "detect", "model_version": 1},
        **{"width": 256, "height": 256, "position": None},
        "metadata": PLACE | {"admin": "http://***@h/"},
    }


@pytest.mark.thorough
def test_a_camera_dies_and_returns_at_another_size(site, rtsp, redis, tmp_path):
    wait_for(lambda: site.gateway.status("yard")["zones"]["all"]["occupancy"] == 1)
    site.cameras["yard"].kill()
    wait_for(lambda: site.gateway.status("yard")["zones"]["all"]["occupancy"] == 0)
    assert site.gateway.status("yard")["state"] == "reconnecting"
    assert site.gateway.get("/streams/yard/events").json[0]["cut"]
    wait_for_more(site.gateway, "gate")
    with rtsp.camera("yard", write_video(tmp_path / "big.mp4", scale=2), 20):
        wait_for(lambda: redis.events("yard")[-1]["width"] == 512)
    (found,) = redis.events("yard")[-1]["detections"]
    assert found["box"] == [256, 256, 384, 384]


@pytest.mark.thorough
def test_redis_dies_and_returns(site, redis):
    gateway = site.gateway
    reconnects = gateway.status("gate")["reconnects"]
    redis.kill()
    wait_for(lambda: gateway.status("gate")["dropped"]["redis"] > 0)
    assert gateway.status("gate")["pending"] <= 2 * BUFFER + 2
    assert b"boxcar_redis_up 0" in gateway.get("/metrics").body
    with gateway.events("?stream=yard") as events:
        assert next(events)["stream"] == "yard"
    assert gateway.get("/ready").status == 200
    redis.start()
    wait_for_more(gateway, "gate")
    assert gateway.status("gate")["reconnects"] == reconnects
    assert_every_frame_is_counted(site, redis)


@pytest.mark.thorough
def test_triton_dies_and_returns(site, redis):
    gateway = site.gateway
    reconnects = gateway.status("gate")["reconnects"]
    with gateway.served.unsupervised():
        gateway.served.process_of("tritonserver").kill()
        wait_for(lambda: gateway.status("gate")["dropped"]["detector"] > 0)
        down = gateway.call("POST", "/detect", IMAGE)
    assert (down.status, down.headers["Retry-After"]) == (503, "1")
    wait_for(lambda: gateway.get("/ready").status == 200)
    wait_for_more(gateway, "gate")
    assert gateway.status("gate")["reconnects"] == reconnects
    assert_every_frame_is_counted(site, redis)
