"""Keeping the real server up."""

import pytest
from tools.chaos import FAULTS, recovery_seconds
from tools.harness import Served
from tools.traffic import Traffic, wait_for

import boxcar
from boxcar.client.address import Address
from boxcar.server import supervisor, watchdog

from tests.support.in_process import patch_step
from tests.support.project import CPU, FREE
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.usefixtures("triton")


@pytest.mark.parametrize("fault", FAULTS)
def test_recovers(fault, tiny_repository):
    with Served("--repository", tiny_repository) as served:
        recovery_seconds(served, IMAGE, fault)
        assert served.metric("boxcar_restarts") == 1


def test_a_hung_step_is_restarted_with_no_traffic(own_repository, tmp_path, monkeypatch, log):
    monkeypatch.setattr(watchdog, "CANARY_SECONDS", 1)
    monkeypatch.setattr(watchdog, "_LEAST_STALL_SECONDS", 2)
    hang = tmp_path / "hang"
    patch_step(
        own_repository / "detect_detector/1",
        "execute",
        f"time.sleep(999 * Path({str(hang)!r}).exists())",
    )
    with boxcar.serve(repository=own_repository, **FREE) as server:
        hang.touch()
        wait_for(lambda: "detect_detector has hung" in log.text)
        hang.unlink()
        wait_for(lambda: server._supervisor.restarts)
        client = boxcar.Client(server.url)
        client._started().client._has_answered = True
        assert_finds(client.detect(IMAGE))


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
