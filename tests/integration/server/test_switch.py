"""Moving clients from one version to another."""

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import Traffic, wait_for
from benchmarks.reliability.chaos import recovery_seconds, switch_versions

import boxcar
from boxcar.build import compiling
from boxcar.graph.model_file import serialised

from tests.support import tiny_models as tiny
from tests.support.gateways import gateway_on
from tests.support.in_process import run
from tests.support.project import CPU
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.usefixtures("triton")


@pytest.mark.thorough
def test_switching_versions_fails_no_request(tiny_model, own_repository):
    with Served("--repository", own_repository) as served:
        answers = switch_versions(served, tiny_model, own_repository, IMAGE, 2).answers
    assert {answer.status for answer in answers} == {200}
    assert len({answer.content for answer in answers}) == 2


def test_new_weights_never_meet_old_labels(own_repository, tmp_path):
    """The new model reads channels the other way round, and names them the other way round."""
    swapped = tiny.ultralytics(tmp_path / "m.onnx", ["BLUE", "GREEN", "RED"])
    with Served("--repository", own_repository) as served:
        with Traffic(served.address, IMAGE) as traffic:
            old = traffic.one()
            boxcar.build(swapped, own_repository, channel_order="bgr", **CPU)
            wait_for(lambda: "Serving version 2" in served.log)
            new = traffic.one()
            run("rollback", "detect", "--repository", own_repository)
            wait_for(lambda: "Serving version 1" in served.log)
            assert traffic.one() == old
        assert b"RED" in new
        assert {answer.content for answer in traffic.answers} == {old, new}


@pytest.mark.thorough
def test_a_version_that_fails_to_load_leaves_the_old_one(tiny_model, own_repository, monkeypatch):
    monkeypatch.setattr(compiling, "serialised", lambda model: serialised(model)[:99])
    with Served("--repository", own_repository) as served:
        with Traffic(served.address, IMAGE) as traffic:
            boxcar.build(tiny_model, own_repository, confidence=0.8, **CPU)
            wait_for(lambda: "Version 1 goes on serving" in served.log)
        assert len({answer[1:3] for answer in traffic.answers}) == 1
        recovery_seconds(served, IMAGE, "kill Triton")  # and a restart goes back to it


@pytest.mark.thorough
def test_detectors_come_and_go_and_so_does_the_only_one(tiny_model, own_repository):
    def remove(name):
        run("remove", name, "--repository", own_repository)
        wait_for(lambda: f"{name} was removed, and is no longer served" in served.log)
        with pytest.raises(boxcar.ServerError, match=name):
            boxcar.Client(served.url, name).detect(IMAGE)

    with gateway_on(own_repository) as gateway:
        served = gateway.served
        boxcar.build(tiny_model, own_repository, name="other", **CPU)
        wait_for(lambda: "Serving version 1 of other" in served.log)
        assert_finds(boxcar.Client(served.url, "other").detect(IMAGE))
        wait_for(lambda: gateway.call("POST", "/models/other/detect", IMAGE).status == 200)
        remove("other")
        gateway.call("POST", "/models/other/detect", IMAGE).refused(404)
        assert_finds(boxcar.Client(served.url).detect(IMAGE))
        remove("detect")
        assert "No detector" in gateway.call("POST", "/detect", IMAGE).refused(404)
        served.process_of("tritonserver").kill()
        wait_for(lambda: "Triton is serving again" in served.log)
        boxcar.build(tiny_model, own_repository, name="last", **CPU)
        wait_for(lambda: "Serving version 1 of last" in served.log)
        wait_for(lambda: gateway.call("POST", "/detect", IMAGE).status == 200)
