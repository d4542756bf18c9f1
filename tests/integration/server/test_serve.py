"""Starting and stopping the real server."""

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
from benchmarks.fixtures.harness import ANY_PORTS, BOXCAR, Served, alive
from benchmarks.fixtures.traffic import wait_for
from PIL import Image

import boxcar
from boxcar.cli.serve import CURL_LINE
from boxcar.client import wire
from boxcar.server.ports import Ports

from tests.support.in_process import error_line, run
from tests.support.project import FREE, ROOT, replaced, thorough
from tests.support.scenes import IMAGE, assert_finds, scene

pytestmark = pytest.mark.usefixtures("triton")
README = ROOT / "README.md"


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
            assert hosts == ["127.0.0.1"] * 3  # the ingress's ports. Triton has none
        finally:
            process.terminate()


@pytest.mark.parametrize("how", [thorough(signal.SIGINT), signal.SIGTERM, thorough(signal.SIGKILL)])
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


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["it's $(here), é", "with space", "é"])
def test_any_temporary_folder(name, tiny_repository, tmp_path):
    (tmp_path / name).mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / name)}
    with Served("--repository", tiny_repository, env=environment) as served:
        assert_finds(boxcar.Client(served.url).detect(IMAGE))


@pytest.mark.parametrize("flags", [(), thorough(("--direct",))])
def test_sigterm_finishes_the_requests_in_flight(flags, tiny_repository, faults):
    with Served("--repository", tiny_repository, *flags) as served, ThreadPoolExecutor(6) as pool:
        faults.add("detect_detector", "execute", "hold")
        clients = [boxcar.Client(url, retry_for=0) for url in (served.url, served.grpc_url)]
        answers = [pool.submit(client.detect, IMAGE) for client in clients * 3]
        wait_for(lambda: served.metric("nv_inference_request_success", "preprocess") >= 8)
        served.process.terminate()
        time.sleep(2)
        faults.clear()
        for answer in answers:
            assert_finds(answer.result())
        assert served.process.wait(60) == 0


def failure(*arguments, status=1):
    return error_line(run("serve", *ANY_PORTS, *arguments), status)


def test_a_port_in_use(tiny_repository):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        said = failure("--repository", tiny_repository, "--grpc-port", port)
    assert f"Port {port} is in use" in said and "--grpc-port" in said


def test_picked_ports_go_to_nobody_else_until_triton_listens():
    def picked():
        with socket.create_server(("127.0.0.1", 0)) as other:
            return other.getsockname()[1]

    with Ports(http=0, grpc=0, metrics=0).reserved() as ports:
        own = {ports.http, ports.grpc, ports.metrics}
        # Linux picks among some 7,000 ports, so these would meet one a dozen times.
        assert len(own) == 3 and not own & {picked() for _ in range(30_000)}
        for port in own:
            socket.create_server(("127.0.0.1", port)).close()


def test_an_empty_repository(tmp_path):
    assert "no built detector" in failure("--repository", tmp_path)


@pytest.mark.parametrize("flag", ["--size=64", "--name=gpu"])
def test_a_build_setting_without_a_model(flag, tiny_repository):
    assert "build setting" in failure("--repository", tiny_repository, flag, status=2)


def test_a_step_that_fails_to_load(tiny_repository, faults):
    faults.add("detect_detector", "initialize", "fail")
    with (
        pytest.raises(boxcar.ServerError) as raised,
        boxcar.serve(repository=tiny_repository, **FREE),
    ):
        pass
    assert "failed to load 'detect_detector'" in str(raised.value) and len(str(raised.value)) < 700


def test_a_damaged_graph(own_repository):
    (own_repository / "detect_detector/1/model.onnx").write_bytes(b"damaged")
    said = failure("--repository", own_repository)
    assert "model.onnx and the files around it are damaged" in said


def test_asking_for_a_gpu_where_there_is_none(tiny_model):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for flag in ("--gpu=0", "--backend=tensorrt", "--device=gpu"):
        assert "A GPU is asked for, but" in error_line(
            run("serve", tiny_model, flag, *ANY_PORTS, env=environment)
        )


def test_json_logs(tmp_path):
    done = run("serve", tmp_path / "no\nsuch.onnx", "--log-format=json", *ANY_PORTS)
    assert json.loads(done.stderr)["level"] == "error"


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


@pytest.mark.thorough
def test_a_signal_that_reaches_another_thread_stops_it(tiny_repository):
    """Linux gives a signal to any thread, and prefers the one whose id it was sent to."""
    with Served("--repository", tiny_repository) as served:
        threads = {each.id for each in psutil.Process(served.process.pid).threads()}
        os.kill(max(threads - {served.process.pid}), signal.SIGTERM)
        assert served.process.wait(30) == 0
