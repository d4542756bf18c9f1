"""What a running server does as versions come, fail and are copied about."""

import shutil
import subprocess
import time
from functools import partial

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import Traffic, wait_for
from benchmarks.reliability.chaos import recovery_seconds

import boxcar
from boxcar.build import compiling
from boxcar.repository.store import Repository
from boxcar.server import watchdog
from boxcar.server.process import TritonProcess

from tests.support import tiny_models as tiny
from tests.support.project import CPU, FREE
from tests.support.scenes import IMAGE, assert_finds

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("triton")]


@pytest.fixture
def build_second(tiny_model, own_repository):
    """A call that builds a version which finds one object, where the first finds two."""
    return partial(boxcar.build, tiny_model, own_repository, confidence=0.8, **CPU)


def objects_found(url):
    with boxcar.Client(url) as client:
        return len(client.detect(IMAGE))


def test_a_version_whose_load_was_cut_off_by_a_crash_is_tried_again(
    own_repository, build_second, faults
):
    faults.add("detect_detector", "initialize", "hang", version=2, times=1)
    with Served("--repository", own_repository) as served:
        build_second()
        wait_for(lambda: 2 in faults.reached("detect_detector", "initialize"))
        served.process_of("tritonserver").kill()
        wait_for(lambda: "Serving version 2" in served.log, 30)
        assert objects_found(served.url) == 1


def test_a_switch_loads_the_new_detector_once_and_the_old_not_again(
    own_repository, build_second, faults
):
    with Served("--repository", own_repository) as served:
        build_second()
        wait_for(lambda: "Serving version 2" in served.log)
    assert faults.reached("detect_detector", "initialize") == [1, 2]


def test_repeating_the_build_retries_a_version_that_failed(own_repository, build_second, faults):
    faults.add("detect_detector", "initialize", "fail", version=2)
    with Served("--repository", own_repository) as served:
        build_second()
        wait_for(lambda: "Version 1 goes on serving" in served.log)
        faults.clear()
        build_second()
        wait_for(lambda: "Serving version 2" in served.log, 20)


@pytest.mark.parametrize(("model", "nth", "objects"), [("detect", 1, 2), ("detect_detector", 2, 1)])
def test_a_late_failure_in_a_switch_leaves_a_whole_version(
    model, nth, objects, tiny_model, own_repository, monkeypatch, log
):
    """The first case fails as clients are moved, and the second just after."""
    control, loads = TritonProcess.control, []

    def failing_once(self, action, name, timeout):
        if (action, name) == ("load", model):
            loads.append(name)
            if len(loads) == nth:
                raise boxcar.ServerError("a passing fault")
        control(self, action, name, timeout)

    monkeypatch.setattr(TritonProcess, "control", failing_once)
    with boxcar.serve(repository=own_repository, **FREE) as server:
        boxcar.build(tiny_model, own_repository, confidence=0.8, **CPU)
        wait_for(lambda: len(loads) >= nth)
        time.sleep(3)
        assert objects_found(server.url) == objects
        with boxcar.Client(server.url) as client:
            client.detect(IMAGE)
            server._supervisor.processes()[0].kill()
            wait_for(lambda: "Restarting Triton" in log.text)
            assert len(client.detect(IMAGE)) == objects


def test_a_slower_version_gets_a_stall_limit_of_its_own(
    own_repository, build_second, faults, monkeypatch, log
):
    monkeypatch.setattr(watchdog, "MIN_STALL_SECONDS", 0.5)
    with boxcar.serve(repository=own_repository, **FREE) as server:
        # Unbatched, so that the requests below are sure to wait in its queue.
        faults.add("detect_detector", "execute", 2, version=2)
        build_second(max_batch=1, instances=1)
        wait_for(lambda: "Serving version 2" in log.text)
        with boxcar.Client(server.url, retry_for=0) as client:
            found = list(client.detect_many([IMAGE] * 4, concurrency=4))
        assert [len(each) for each in found] == [1] * 4
    assert "Reloading" not in log.text


def test_copying_a_build_over_the_served_one_fails_no_request(own_repository, tmp_path):
    fresh = boxcar.build(
        tiny.ultralytics(tmp_path / "m.onnx", ["a", "b", "c"]), tmp_path / "fresh", **CPU
    )
    with Served("--repository", own_repository) as served:
        with Traffic(served.address, IMAGE) as traffic:
            subprocess.run(["cp", "-r", f"{fresh}/.", own_repository], check=True)
            wait_for(lambda: "Serving version 1" in served.log)
        assert {answer.status for answer in traffic.answers} == {200}
        assert list(boxcar.Client(served.url).detect(IMAGE).labels) == ["a", "c"]


def test_new_labels_are_not_served_before_their_graph_arrives(own_repository, tmp_path):
    model = tiny.ultralytics(tmp_path / "m.onnx", ["BLUE", "GREEN", "RED"])
    fresh = boxcar.build(model, tmp_path / "fresh", channel_order="bgr", **CPU)
    with Served("--repository", own_repository) as served, boxcar.Client(served.url) as client:
        all_but_graph = shutil.ignore_patterns("model.onnx")
        shutil.copytree(fresh, own_repository, ignore=all_but_graph, dirs_exist_ok=True)
        wait_for(lambda: "not all from one build" in served.log, 20)
        assert_finds(client.detect(IMAGE))
        shutil.copytree(fresh, own_repository, dirs_exist_ok=True)
        wait_for(lambda: "Serving version 1" in served.log)
        assert list(client.detect(IMAGE).labels) == ["RED", "BLUE"]


def half_copy_the_graph(root):
    with (root / "detect_detector/1/model.onnx").open("r+b") as graph:
        graph.truncate(100)


def move_away(root):
    root.rename(root.with_name("moved"))


@pytest.mark.parametrize("harm", [half_copy_the_graph, move_away])
def test_a_restart_serves_what_it_had(harm, own_repository):
    with Served("--repository", own_repository) as served:
        harm(own_repository)
        recovery_seconds(served, IMAGE, "kill Triton")
        assert_finds(boxcar.Client(served.url).detect(IMAGE))


def test_the_version_being_served_is_not_pruned(tiny_model, own_repository, monkeypatch):
    monkeypatch.setattr(compiling, "serialised", lambda model: b"will not load")
    with Served("--repository", own_repository):
        for confidence in (0.3, 0.4, 0.5):
            boxcar.build(tiny_model, own_repository, confidence=confidence, **CPU)
        assert Repository(own_repository).versions("detect") == [1, 2, 3, 4]
