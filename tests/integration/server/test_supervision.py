"""Keeping the real server up."""

import pytest
from tools.chaos import FAULTS, kill_one_of_three, recovery_seconds
from tools.harness import Served
from tools.traffic import Traffic, wait_for

import boxcar
from boxcar.client.address import Address
from boxcar.server import supervisor, watchdog

from tests.support.in_process import patch_step
from tests.support.project import CPU, FREE, replace_in
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.usefixtures("triton")


def test_recovers_from_each_fault_and_restarts_only_for_triton(tiny_repository):
    with Served("--repository", tiny_repository) as served:
        for fault in reversed(FAULTS):
            recovery_seconds(served, IMAGE, fault)
            assert served.metric("boxcar_restarts") == (fault == "kill Triton")


def test_a_dead_detector_costs_the_others_no_request(tiny_model, own_repository):
    for name in ("second", "third"):
        boxcar.build(tiny_model, own_repository, name=name, **CPU)
    # Slow, so that it dies with requests that Triton has handed over for good.
    lanes = own_repository / "detect_detector/1/boxcar/steps/cpu_detector.py"
    replace_in(
        lanes, "        pixels, options = job()", "        time.sleep(0.1); pixels, options = job()"
    )
    with Served("--repository", own_repository) as served:
        victim, *others = kill_one_of_three(served, IMAGE, ["detect", "second", "third"])
        assert served.metric("boxcar_restarts") == 0
    assert {answer.status for traffic in others for answer in traffic.answers} == {200}
    failures = [answer for answer in victim.answers if answer.status != 200]
    assert not any(b"timed out" in answer.content for answer in failures)


def test_a_hang_is_mended_in_one_instance_and_while_a_version_loads(
    tiny_model, tmp_path, monkeypatch, log
):
    monkeypatch.setattr(watchdog, "_LEAST_STALL_SECONDS", 2)
    root = boxcar.build(tiny_model, tmp_path / "r", instances=2, max_batch=1, **CPU)
    hang, loading = tmp_path / "hang", tmp_path / "loading"
    once = f"os.path.exists({str(hang)!r}) and (os.remove({str(hang)!r}), time.sleep(999))"
    patch_step(root / "detect_detector/1", "execute", f"import os; {once}")
    slow = boxcar.build(tiny_model, tmp_path / "slow", name="slow", **CPU)
    wait = f"while Path({str(loading)!r}).exists(): time.sleep(0.1)"
    patch_step(
        slow / "slow_detector/1", "initialize", f"Path({str(loading)!r}).touch()\n        {wait}"
    )
    with boxcar.serve(repository=root, **FREE) as server:
        for folder in slow.glob("slow*"):
            folder.rename(root / folder.name)
        wait_for(loading.exists)
        with Traffic(Address.parse(server.url), IMAGE) as traffic:
            hang.touch()
            wait_for(lambda: "detect is serving again" in log.text)
        assert "a process of detect_detector has hung" in log.text
        assert 503 in {answer.status for answer in traffic.answers}
        assert_finds(boxcar.Client(server.url).detect(IMAGE))
        loading.unlink()
        wait_for(lambda: "Serving version 1 of slow" in log.text)
        assert server._supervisor.restarts == 0


def test_a_step_that_cannot_be_reloaded_restarts_triton(own_repository, tmp_path, log):
    broken = tmp_path / "broken"
    once = f"os.path.exists({str(broken)!r}) and (os.remove({str(broken)!r}), 1 / 0)"
    patch_step(own_repository / "detect_detector/1", "initialize", f"import os; {once}")
    with boxcar.serve(repository=own_repository, **FREE) as server:
        broken.touch()
        processes = server._supervisor.processes()
        next(each for each in processes if "detect_detector_0_0" in each.cmdline()).kill()
        wait_for(lambda: "Triton is serving again" in log.text)
        assert "reloading failed" in log.text
        assert_finds(boxcar.Client(server.url).detect(IMAGE))


def test_a_crash_loop_ends(own_repository, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_BACK_OFF_SECONDS", (0, 0.1))
    broken = tmp_path / "broken"
    patch_step(
        own_repository / "detect_detector/1",
        "execute",
        f"assert not Path({str(broken)!r}).exists()",
    )
    with boxcar.serve(repository=own_repository, **FREE) as server:
        broken.touch()
        server._supervisor.processes()[0].kill()
        with pytest.raises(boxcar.ServerError, match="Giving up after 2 restarts"):
            server.wait(60)


def test_a_server_that_serves_between_faults_is_not_given_up(tiny_repository, monkeypatch):
    monkeypatch.setattr(supervisor, "_BACK_OFF_SECONDS", (0,))
    with boxcar.serve(repository=tiny_repository, **FREE) as server:
        kept = server._supervisor
        with Traffic(Address.parse(server.url), IMAGE, clients=1):
            for restarts in (1, 2):
                watching = kept._watchdog
                wait_for(lambda: watching.has_served_clients)  # noqa: B023
                kept.processes()[0].kill()
                wait_for(lambda: kept._watchdog is not watching or kept.failure)  # noqa: B023
                assert (kept.restarts, kept.failure) == (restarts, None)


def test_overload_gets_503_and_no_restart(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "CANARY_SECONDS", 0.5)
    monkeypatch.setattr(watchdog, "_LEAST_STALL_SECONDS", 2)
    root = boxcar.build(tiny_model, tmp_path, max_queue=4, max_batch=2, **CPU)
    patch_step(root / "detect_detector/1", "execute", "time.sleep(0.2)")
    with boxcar.serve(repository=root, **FREE) as server:
        with Traffic(Address.parse(server.url), IMAGE, clients=32) as traffic:
            wait_for(lambda: sum(answer.status == 200 for answer in traffic.answers) > 80)
        assert {answer.status for answer in traffic.answers} == {200, 503}
        assert server._supervisor.restarts == 0
        for found in boxcar.Client(server.url).detect_many([IMAGE] * 24, concurrency=24):
            assert_finds(found)  # the client waits out the 503s
