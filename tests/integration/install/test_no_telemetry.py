"""No library that boxcar uses stores an analytics id or reports usage."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from benchmarks.fixtures.harness import Served

import boxcar

from tests.support.in_process import run
from tests.support.scenes import IMAGE, write_calibration


@pytest.fixture
def user(tmp_path):
    """A new user's environment, whose web proxy notes each request and answers 404."""
    requests = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_CONNECT = do_HEAD = do_POST = do_GET

    (home := tmp_path / "home").mkdir()
    # Only these are kept, as the libraries keep quiet when variables show that they run in CI.
    kept = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "BOXCAR_CACHE")
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        env = {name: os.environ[name] for name in kept if name in os.environ}
        env |= {"HOME": str(home), "http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}
        yield SimpleNamespace(env=env | {"HF_ENDPOINT": url}, home=home, requests=requests)
        proxy.shutdown()


def test_an_int8_build(user, tiny_model, tmp_path):
    flags = ("--precision=int8", "--calibration", write_calibration(tmp_path / "photos"))
    assert "in INT8" in run("build", tiny_model, *flags, cwd=tmp_path, env=user.env).stdout
    assert (list(user.home.iterdir()), user.requests) == ([], [])


@pytest.mark.thorough
@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_a_server_and_its_steps(backend, triton, user, tiny_model):
    with Served(tiny_model, f"--backend={backend}", env=user.env) as served:
        with boxcar.Client(served.url) as client:
            assert len(client.detect(IMAGE)) == 2
        # For Triton's own ONNX Runtime backend, which no step's code reaches.
        assert served.process_of("tritonserver").environ()["ORT_DISABLE_TELEMETRY"] == "1"
    assert (list(user.home.iterdir()), user.requests) == ([], [])


@pytest.mark.parametrize("first", ["pass", "import huggingface_hub.constants"])
def test_the_hub_is_asked_only_for_the_model(first, user, tmp_path):
    program = f"{first}; import boxcar; boxcar.build('hf:someone/model')"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=user.env, capture_output=True, text=True
    )
    assert "someone/model" in done.stderr.splitlines()[-1]
    ((path, agent),) = user.requests
    assert path.startswith("/api/models/someone/model")
    assert [part.partition("/")[0] for part in agent.split("; ")[1:]] == ["hf_hub", "python"]
    assert list(user.home.iterdir()) == []


def test_an_exporter_gets_the_variables_and_settings_of_its_own(user, tmp_path):
    (tmp_path / "config.json").write_text('{"pretrained_cfg": {}}')
    (tmp_path / "model.safetensors").touch()
    (exporter := tmp_path / "python").write_text(f"#!/bin/sh\nenv > {tmp_path}/seen\n")
    exporter.chmod(0o755)
    run("build", tmp_path, "--exporter-python", exporter, cwd=tmp_path, env=user.env)
    seen = dict(line.split("=", 1) for line in (tmp_path / "seen").read_text().splitlines())
    assert seen["HF_HUB_DISABLE_TELEMETRY"] == seen["ORT_DISABLE_TELEMETRY"] == "1"
    assert seen["YOLO_CONFIG_DIR"].startswith(user.env["BOXCAR_CACHE"])
