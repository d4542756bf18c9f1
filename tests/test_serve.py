"""Starting, stopping and supervising the real server."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
from PIL import Image
from tools.chaos import FAULTS, recovery_seconds, switch_versions
from tools.harness import ANY_PORTS, BOXCAR, Served, alive
from tools.traffic import Traffic, wait_for

import boxcar
from boxcar.build import builder
from boxcar.cli.serve import CURL_LINE
from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.graph.model_file import serialised
from boxcar.server import supervisor, watchdog
from tests.support import tiny_models as tiny
from tests.support.in_process import error_line, patch_step, run
from tests.support.project import CPU, FREE, ROOT, replaced
from tests.support.scenes import IMAGE, assert_finds, scene

pytestmark = pytest.mark.usefixtures("triton")
README = ROOT / "README.md"


def add_to_detector(root, code, version=1):
    """Runs `code` at the start of every batch."""
    patch_step(root / f"detect_detector/{version}", "execute", code)


def test_the_readmes_curl_lines(server, program, tmp_path):
    program("curl")
    noise = np.random.default_rng(0).integers(0, 40, (2560, 2560, 3), np.uint8)
    large = np.asarray(scene().resize((2560, 2560), Image.Resampling.NEAREST)) // 8 * 7 + noise
    Image.fromarray(large).save(tmp_path / "photo.jpg", quality=98)
    assert (tmp_path / "photo.jpg").stat().st_size > 4e6
    as_json, raw = [
        b for b in re.findall(r"```sh\n(.*?)```", README.read_text(), re.S) if ":8000" in b
    ]
    assert as_json.strip() == CURL_LINE.format(url="http://127.0.0.1:8000/v2/models/detect/infer")

    def ran(block):
        script = replaced(block, "http://127.0.0.1:8000", server.url)
        return subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, capture_output=True, check=True
        ).stdout

    outputs = {output["name"]: output["data"] for output in json.loads(ran(as_json))["outputs"]}
    assert outputs["labels"] == ["red", "blue"]
    ran(raw)
    assert b"\3\0\0\0red\4\0\0\0blue" in (tmp_path / "reply.bin").read_bytes()


def test_serves_a_model_on_localhost_and_prints_a_curl_line(tiny_model):
    environment = os.environ | {"BOXCAR_NAME": "squares", "BOXCAR_DEVICE": "cpu"}
    command = [*BOXCAR, "serve", tiny_model, *ANY_PORTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            lines = [process.stdout.readline() for _ in range(6)]
            url = lines[0].split()[-1]
            assert "".join(lines[3:]).strip() == CURL_LINE.format(
                url=f"{url}/v2/models/squares/infer"
            )
            assert_finds(boxcar.Client(url, "squares").detect(IMAGE))
            sockets = [
                c for p in psutil.Process(process.pid).children(True) for c in p.net_connections()
            ]
            hosts = [c.laddr.ip.removeprefix("::ffff:") for c in sockets if c.status == "LISTEN"]
            assert hosts == ["127.0.0.1"] * 3
        finally:
            process.terminate()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_leaves_nothing_behind_and_starts_again(how, tiny_repository, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with Served("--repository", tiny_repository, env=environment) as served:
        processes, regions = served.descendants(), served.shared_memory()
        assert regions and list(tmp_path.glob("boxcar-*"))
        assert served.stop(how) == (-how if how == signal.SIGKILL else 0)
        if how == signal.SIGKILL:
            wait_for(lambda: not alive(processes))
    assert not alive(processes)
    assert not [path for path in (*regions, *tmp_path.glob("boxcar-*")) if path.exists()]
    with Served("--repository", tiny_repository, "--http-port", str(served.address.port)) as again:
        assert_finds(boxcar.Client(again.url).detect(IMAGE))


@pytest.mark.parametrize("name", ["with space", "é", "it's $(here)"])
def test_any_temporary_folder(name, tiny_repository, tmp_path):
    (tmp_path / name).mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / name)}
    with Served("--repository", tiny_repository, env=environment) as served:
        assert_finds(boxcar.Client(served.url).detect(IMAGE))


def test_sigterm_finishes_the_requests_in_flight(own_repository, tmp_path):
    slow = tmp_path / "slow"
    add_to_detector(own_repository, f"while Path({str(slow)!r}).exists(): pass")
    with Served("--repository", own_repository) as served, ThreadPoolExecutor(6) as pool:
        slow.touch()
        client = boxcar.Client(served.url, retry_for=0)
        answers = [pool.submit(client.detect, IMAGE) for _ in range(6)]
        wait_for(lambda: served.metric("nv_inference_request_success", "preprocess") >= 8)
        served.process.terminate()
        time.sleep(2)
        slow.unlink()
        for answer in answers:
            assert_finds(answer.result())
        assert served.process.wait(60) == 0


def test_start_up_errors(tiny_repository, own_repository, tmp_path):
    def failure(*arguments, status=1):
        return error_line(run("serve", *ANY_PORTS, *arguments), status)

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        said = failure("--repository", tiny_repository, "--grpc-port", port)
    assert f"Port {port} is in use" in said and "--grpc-port" in said
    assert "no built detector" in failure("--repository", tmp_path)
    assert "build setting" in failure("--repository", tiny_repository, "--size=64", status=2)
    assert "build setting" in failure("--repository", tiny_repository, "--name=gpu", status=2)
    patch_step(own_repository / "detect_detector/1", "initialize", "raise OSError")
    said = failure("--repository", own_repository)
    assert "failed to load 'detect_detector'" in said and len(said) < 700
    (own_repository / "detect_detector/1/model.onnx").write_bytes(b"damaged")
    assert "model.onnx and the files around it are damaged" in failure(
        "--repository", own_repository
    )


def test_asking_for_a_gpu_where_there_is_none(tiny_model):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for flag in ("--gpu=0", "--backend=tensorrt", "--device=gpu"):
        assert "finds none" in error_line(
            run("serve", tiny_model, flag, *ANY_PORTS, env=environment)
        )


def test_json_logs(tmp_path):
    done = run("serve", tmp_path / "no\nsuch.onnx", "--log-format=json", *ANY_PORTS)
    assert json.loads(done.stderr)["level"] == "error"


@pytest.mark.parametrize("fault", FAULTS)
def test_recovers(fault, tiny_repository):
    with Served("--repository", tiny_repository) as served:
        recovery_seconds(served, IMAGE, fault)
        assert served.metric("boxcar_restarts") == 1


def test_a_hung_step_is_restarted_with_no_traffic(own_repository, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "CANARY_SECONDS", 1)
    monkeypatch.setattr(watchdog, "_LEAST_STALL_SECONDS", 2)
    hang = tmp_path / "hang"
    add_to_detector(own_repository, f"__import__('time').sleep(999 * Path({str(hang)!r}).exists())")
    with boxcar.serve(repository=own_repository, **FREE) as server:
        hang.touch()
        wait_for(lambda: "detect_detector has hung" in caplog.text)
        hang.unlink()
        wait_for(lambda: server._supervisor.restarts)
        client = boxcar.Client(server.url)
        client._started().client._has_answered = True
        assert_finds(client.detect(IMAGE))


def test_a_crash_loop_ends(own_repository, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_BACK_OFF_SECONDS", (0, 0.1))
    broken = tmp_path / "broken"
    add_to_detector(own_repository, f"assert not Path({str(broken)!r}).exists()")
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
    add_to_detector(root, "__import__('time').sleep(0.2)")
    with boxcar.serve(repository=root, **FREE) as server:
        with Traffic(Address.parse(server.url), IMAGE, clients=32) as traffic:
            wait_for(lambda: sum(answer.status == 200 for answer in traffic.answers) > 80)
        assert {answer.status for answer in traffic.answers} == {200, 503}
        assert server._supervisor.restarts == 0
        for found in boxcar.Client(server.url).detect_many([IMAGE] * 24, concurrency=24):
            assert_finds(found)  # the client waits out the 503s


def test_switching_versions_fails_no_request(tiny_model, own_repository):
    with Served("--repository", own_repository) as served:
        answers = switch_versions(served, tiny_model, own_repository, IMAGE, 3).answers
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


def test_a_version_that_fails_to_load_leaves_the_old_one(tiny_model, own_repository, monkeypatch):
    monkeypatch.setattr(builder, "serialised", lambda model: serialised(model)[:99])
    with Served("--repository", own_repository) as served:
        with Traffic(served.address, IMAGE) as traffic:
            boxcar.build(tiny_model, own_repository, confidence=0.8, **CPU)
            wait_for(lambda: "Version 1 goes on serving" in served.log)
        assert len({answer[1:] for answer in traffic.answers}) == 1
        recovery_seconds(served, IMAGE, "kill Triton")  # and a restart goes back to it


def test_detectors_come_and_go(tiny_model, own_repository):
    with Served("--repository", own_repository) as served:
        boxcar.build(tiny_model, own_repository, name="other", **CPU)
        wait_for(lambda: "Serving version 1 of other" in served.log)
        assert_finds(boxcar.Client(served.url, "other").detect(IMAGE))
        run("remove", "other", "--repository", own_repository)
        wait_for(lambda: "no longer served" in served.log)
        with pytest.raises(boxcar.ServerError, match="other"):
            boxcar.Client(served.url, "other").detect(IMAGE)
        assert_finds(boxcar.Client(served.url).detect(IMAGE))


def test_our_metrics(tiny_repository):
    with (
        Served("--repository", tiny_repository) as served,
        closing(wire.HttpConnection(served.address)) as connection,
    ):
        for image, options in ((IMAGE, {}), (IMAGE[:200], {}), (b"text", {}), (IMAGE, {"iou": 2})):
            connection.send(wire.image_request(served.address, "detect", image, options))
        for cause in ("damaged", "not_an_image", "option"):
            wait_for(lambda: served.metric("boxcar_refusals_total", cause) == 1)  # noqa: B023
        wait_for(lambda: served.metric("boxcar_detections_total") == 2)
        assert served.metric("boxcar_decode_seconds_total") > 0
