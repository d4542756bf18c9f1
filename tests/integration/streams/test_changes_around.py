"""Streams on a real server, while its models and its streams file change."""

import json
from contextlib import ExitStack

import pytest
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.integration.install.test_replicas import gateway_alone
from tests.support import tiny_models as tiny
from tests.support.gateways import serving, wait_for_more, write_video
from tests.support.in_process import run
from tests.support.project import CPU
from tests.support.stages import EVERYWHERE

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("triton")]


def test_a_stream_keeps_its_detector_as_others_come_and_across_a_restart(tiny_model, tmp_path):
    repository = boxcar.build(tiny_model, tmp_path / "repository", name="cars", **CPU)
    streams = [{"id": "a", "source": str(write_video(tmp_path / "a.mp4", 600)), "max_fps": 5}]

    def assert_it_uses_cars():
        wait_for_more(gateway, "a")
        with gateway.events() as events:
            assert next(events)["model"] == "cars"
        assert gateway.status("a")["error"] is None

    with serving(repository, tmp_path, streams) as gateway:
        boxcar.build(tiny_model, repository, name="faces", **CPU)
        wait_for(lambda: len(gateway.get("/models").json) == 2)
        assert_it_uses_cars()
    with serving(repository, tmp_path, streams) as gateway:
        boxcar.build(tiny_model, repository, name="detect", **CPU)
        wait_for(lambda: len(gateway.get("/models").json) == 3)
        assert_it_uses_cars()


@pytest.mark.parametrize(
    "settings",
    [{"options": {"classes": "red"}}, {"zones": {"z": {"polygon": EVERYWHERE, "classes": "red"}}}],
)
def test_a_recording_loses_no_frame_to_a_version_without_its_class(
    settings, own_repository, redis, tmp_path
):
    clip = {"id": "a", "source": str(write_video(tmp_path / "a.mp4", 100)), "max_fps": 10}
    with serving(own_repository, tmp_path, [clip | settings], f"--redis={redis.url}") as gateway:
        wait_for_more(gateway, "a")
        gateway.call("PATCH", "/streams/a", {"max_fps": 3})
        boxcar.build(tiny.yolox(tmp_path / "unnamed.onnx"), own_repository, **CPU)
        wait_for(lambda: gateway.status("a")["state"] == "failing")
        run("rollback", "detect", "--repository", own_repository)
        wait_for_more(gateway, "a")
        gateway.call("PATCH", "/streams/a", {"max_fps": None})
        wait_for(lambda: {each["frame"] for each in redis.events("a")} == set(range(100)))
        assert gateway.status("a")["dropped"]["detector"] == 0
    assert {each["model_version"] for each in redis.events("a")} == {1}


def test_removing_a_camera_from_the_file_moves_no_other(server, video, tmp_path):
    def replicas(stack, names):
        streams = [{"id": name, "source": str(video), "model": "detect"} for name in names]
        (tmp_path / "streams.yaml").write_text(json.dumps(streams))
        return [stack.enter_context(gateway_alone(server.url, n, tmp_path)) for n in range(2)]

    with ExitStack() as stack:
        first, second = replicas(stack, "abcde")
        assert first.call("PATCH", "/streams/c", {"paused": True}).status == 200
        assert second.call("DELETE", "/streams/d").status == 204
    with ExitStack() as stack:
        listed = [gateway.get("/streams").json for gateway in replicas(stack, "bcde")]
    paused = [{each["id"]: each["paused"] for each in own} for own in listed]
    assert paused == [{"c": True, "e": False}, {"b": False}]
