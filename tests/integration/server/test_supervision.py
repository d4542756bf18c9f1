"""Keeping the real server up."""

import os
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import Traffic, sender, wait_for
from benchmarks.reliability.chaos import FAULTS, kill_one_of_three, recovery_seconds

import boxcar
from boxcar.client.address import Address
from boxcar.server import changes, plan, watchdog

from tests.support.project import CPU, FREE
from tests.support.scenes import IMAGE, assert_finds, encoded, scene

pytestmark = pytest.mark.usefixtures("triton")


def kill(server, part):
    """Of a server in this process."""
    processes = server._supervisor.processes()
    next(
        each for each in processes if {part, f"{part}_0_0"} & {each.name(), *each.cmdline()}
    ).kill()


def traffic_to(server, clients=4):
    return Traffic([Address.parse(server.url), Address.parse(server.grpc_url)], IMAGE, clients)


def test_no_fault_fails_a_request_over_http_or_grpc(tiny_repository):
    with Served("--repository", tiny_repository) as served:
        for fault in reversed(FAULTS):
            recovery_seconds(served, IMAGE, fault)
        assert served.log.count("Reloading detect_") == len(FAULTS) - 1
        assert served.metric("boxcar_repairs_total", '"detect"') == len(FAULTS) - 1
        assert served.metric("boxcar_restarts") >= 1


@pytest.mark.thorough
def test_a_dead_detector_costs_nobody_a_request(tiny_model, own_repository, faults):
    for name in ("second", "third"):
        boxcar.build(tiny_model, own_repository, name=name, **CPU)
    faults.add("detect_detector", "lane", 0.1)  # so it dies with requests that Triton has sent it
    with Served("--repository", own_repository) as served:
        every = kill_one_of_three(served, IMAGE, ["detect", "second", "third"])
    assert [traffic.failures for traffic in every] == [[], [], []]


@pytest.mark.thorough
def test_a_killed_ingress_fails_only_its_open_connections(tiny_repository):
    with Served("--repository", tiny_repository) as served:
        triton = served.process_of("tritonserver")
        with Traffic(served.both, IMAGE, clients=4) as traffic:
            traffic.wait_for_more()
            ingress = served.process_of("boxcar.ingress")
            ingress.kill()
            wait_for(lambda: "Restarting the ingress" in served.log or not ingress.is_running())
            for address in served.both:  # these connect while there is no ingress
                with sender(address, "detect", IMAGE) as send:
                    assert send().status == 200
            traffic.wait_for_more(40)
        assert len(traffic.failures) <= 4 and served.process_of("tritonserver") == triton


@pytest.mark.thorough
def test_an_image_that_kills_a_step_fails_alone(tiny_repository, faults):
    faults.add("detect_preprocess", "execute", "die", marker="poison")
    with Served("--repository", tiny_repository) as served, Traffic(served.both, IMAGE) as traffic:
        with sender(served.address, "detect", IMAGE + b"poison") as send:
            answer = send()
            assert answer.status == 500 and b"died 3 times" in answer.content
            traffic.wait_for_more()
            repairs = served.metric("boxcar_repairs_total")
            assert send().content == answer.content  # and it reaches no step again
        traffic.wait_for_more()
        assert served.metric("boxcar_repairs_total") == repairs <= 3
    assert traffic.failures == []


@pytest.mark.thorough
def test_deleted_temporary_files_are_written_again(tiny_repository, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with Served("--repository", tiny_repository, env=environment) as served:
        (scratch,) = tmp_path.glob("boxcar-serve-*")
        with Traffic(served.both, IMAGE) as traffic:
            traffic.wait_for_more()
            detector = served.process_of("detect_detector")
            shutil.rmtree(scratch, ignore_errors=True)  # the server may write meanwhile
            detector.kill()
            wait_for(lambda: "Triton is serving again" in served.log)
            traffic.wait_for_more()
        assert traffic.failures == []
        recovery_seconds(served, IMAGE, "kill detector")


@pytest.mark.thorough
def test_a_replacement_that_hangs_as_it_loads_is_replaced(
    tiny_repository, faults, monkeypatch, log
):
    monkeypatch.setattr(changes, "MIN_LOAD_SECONDS", 0)  # which leaves five times its first load
    with boxcar.serve(repository=tiny_repository, **FREE) as server, traffic_to(server) as traffic:
        faults.add("detect_detector", "initialize", "hang", times=1)
        kill(server, "detect_detector")
        wait_for(lambda: "is serving again" in log.text)
        traffic.wait_for_more()
    assert len(faults.reached("detect_detector", "initialize")) >= 3 and traffic.failures == []


@pytest.mark.thorough
def test_triton_is_restarted_while_a_staged_version_is_given_up(
    tiny_model, own_repository, faults, log
):
    boxcar.build(tiny_model, own_repository, confidence=0.8, stage=True, **CPU)
    with boxcar.serve(repository=own_repository, **FREE) as server, traffic_to(server) as traffic:
        wait_for(lambda: "Serving version 2 of detect.staged" in log.text)
        faults.add("detect.staged_detector", "initialize", "fail")
        kill(server, "detect.staged_detector")
        wait_for(
            lambda: "detect.staged is no longer served" in log.text or "Restarting" in log.text
        )
        if "Restarting" not in log.text:  # Triton itself may crash over a dead step
            kill(server, "tritonserver")
        wait_for(lambda: "Triton is serving again" in log.text)
        traffic.wait_for_more()
    assert traffic.failures == []


@pytest.mark.thorough
def test_a_hang_is_mended_in_one_instance_and_while_a_version_loads(
    tiny_model, tmp_path, faults, monkeypatch, log
):
    monkeypatch.setattr(watchdog, "MIN_STALL_SECONDS", 2)
    root = boxcar.build(tiny_model, tmp_path / "r", instances=2, max_batch=1, **CPU)
    faults.add("slow_detector", "initialize", "hold")
    with boxcar.serve(repository=root, **FREE) as server:
        boxcar.build(tiny_model, root, name="slow", **CPU)
        wait_for(lambda: faults.reached("slow_detector", "initialize"))
        with traffic_to(server) as traffic:
            faults.add("detect_detector", "execute", "hang", times=1)
            wait_for(lambda: "is serving again" in log.text)
        assert "detect has hung" in log.text and traffic.failures == []
        faults.clear()
        wait_for(lambda: "Serving version 1 of slow" in log.text)


@pytest.mark.thorough
def test_a_step_that_cannot_be_reloaded_restarts_triton(tiny_repository, faults, log):
    with boxcar.serve(repository=tiny_repository, **FREE) as server, traffic_to(server) as traffic:
        faults.add("detect_detector", "initialize", "fail", times=plan.MAX_FAILED_REPAIRS)
        kill(server, "detect_detector")
        wait_for(lambda: "Triton is serving again" in log.text)
        traffic.wait_for_more()
    assert traffic.failures == []


@pytest.mark.thorough
def test_a_triton_that_never_starts_again_is_given_up(tiny_repository, faults, monkeypatch):
    monkeypatch.setattr(plan, "BACK_OFF_SECONDS", (0, 0.1))
    with boxcar.serve(repository=tiny_repository, **FREE) as server:
        faults.add("detect_detector", "execute", "fail")
        kill(server, "tritonserver")
        with pytest.raises(boxcar.ServerError, match="Giving up after 2 failed starts in a row"):
            server.wait(60)
        address = Address.parse(server.url)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.host, address.port))


def test_overload_gets_503_and_no_repair(tiny_model, tmp_path, faults, monkeypatch, log):
    monkeypatch.setattr(watchdog, "CANARY_SECONDS", 0.5)
    monkeypatch.setattr(watchdog, "MIN_STALL_SECONDS", 2)
    root = boxcar.build(tiny_model, tmp_path / "r", max_queue=4, max_batch=2, **CPU)
    faults.add("detect_detector", "execute", 0.2)
    with boxcar.serve(repository=root, **FREE) as server:
        with Traffic(Address.parse(server.url), IMAGE, clients=64) as traffic:
            traffic.wait_for_more(50)
        assert {answer.status for answer in traffic.answers} == {200, 503}
        for found in boxcar.Client(server.url).detect_many([IMAGE] * 24, concurrency=24):
            assert_finds(found)  # the client waits out the 503s
    assert "Reloading" not in log.text and "Restarting" not in log.text


@pytest.mark.thorough
def test_long_decodes_are_not_taken_for_a_hang(tiny_repository, faults, monkeypatch, log):
    monkeypatch.setattr(watchdog, "MIN_STALL_SECONDS", 1)
    large = encoded(scene().resize((2560, 2560), 0))
    faults.add("detect_preprocess", "large", "hold")
    with boxcar.serve(repository=tiny_repository, **FREE) as server, ThreadPoolExecutor(8) as pool:
        client = boxcar.Client(server.url, retry_for=0)
        answers = [pool.submit(client.detect, large) for _ in range(8)]
        wait_for(lambda: faults.reached("detect_preprocess", "large"))
        time.sleep(4)
        faults.clear()
        assert [len(answer.result()) for answer in answers] == [2] * 8
    assert "Reloading" not in log.text
