"""Two Tritons behind a proxy, and two gateways that split the cameras."""

import json
import socket
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
from benchmarks.fixtures.harness import BOXCAR, Served, alive, free_address
from benchmarks.fixtures.traffic import wait_for

from tests.support.gateways import Gateway, http_source, wait_for_more
from tests.support.programs import nginx
from tests.support.scenes import IMAGE, encoded, scene

pytestmark = pytest.mark.thorough

CAMERAS = [f"camera{number}" for number in range(10)]


@contextmanager
def gateway_alone(url, ordinal, folder):
    flags = ["--replicas=2", f"--ordinal={ordinal}", f"--streams={folder}/streams.yaml"]
    command = [*BOXCAR, "gateway", "--json", f"--url={url}", "--gateway-port=0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Gateway(SimpleNamespace(process=process, **json.loads(process.stdout.readline())))
        finally:
            process.terminate()


def kill(process):
    everything = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
    process.kill()
    wait_for(lambda: not alive(everything))


def test_each_camera_is_read_once_whoever_dies(server, tiny_repository, program, tmp_path):
    opened, jpeg = Counter(), encoded(scene(), "JPEG")

    def camera(request):
        opened[request.path.strip("/")] += 1
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while True:
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            request.wfile.write(head.encode() + jpeg + b"\r\n")
            time.sleep(0.3)

    with ExitStack() as stack:
        other, proxy = stack.enter_context(Served("--repository", tiny_repository)), free_address()
        site = f"""upstream tritons {{ server {server.address.authority};
            server {other.address.authority}; }}
            server {{ listen {proxy.authority}; location / {{ proxy_pass http://tritons; }} }}"""
        stack.enter_context(nginx(program, site, proxy, tmp_path))
        cameras = stack.enter_context(http_source(camera))
        streams = [{"id": name, "source": f"{cameras}/{name}"} for name in CAMERAS]
        (tmp_path / "streams.yaml").write_text(json.dumps(streams))
        gateways = [stack.enter_context(gateway_alone(proxy, n, tmp_path)) for n in range(2)]

        def assert_all_publish():
            for number, gateway in enumerate(gateways):
                own = [stream["id"] for stream in gateway.get("/streams").json]
                assert own == CAMERAS[number::2]
                for name in own:
                    wait_for_more(gateway, name, 1)

        assert_all_publish()
        assert "falls to replica 1" in gateways[0].call("PUT", "/streams/camera1", {}).refused(400)
        assert other.metric("boxcar_images_total") > 10
        other.process_of("tritonserver").kill()
        kill(other.process)
        assert {gateways[0].call("POST", "/detect", IMAGE).status for _ in range(6)} == {200}
        assert_all_publish()
        assert opened == Counter(CAMERAS)
        assert {s["status"]["dropped"]["detector"] for s in gateways[0].get("/streams").json} == {0}

        kill(gateways[1].served.process)
        wait_for_more(gateways[0], "camera0")
        gateways[1] = stack.enter_context(gateway_alone(proxy, 1, tmp_path))
        assert_all_publish()
        assert opened == Counter(CAMERAS + CAMERAS[1::2])


def test_a_gateway_whose_triton_drops_connections_answers_503(server, program, tmp_path):
    (tmp_path / "streams.yaml").write_text("[]")
    proxy = free_address()
    site = f"server {{ listen {proxy.authority}; location / {{ proxy_pass {server.url}; }} }}"
    with ExitStack() as stack:
        with nginx(program, site, proxy, tmp_path):
            gateway = stack.enter_context(gateway_alone(proxy, 0, tmp_path))
            assert gateway.call("POST", "/detect", IMAGE).status == 200
        # Linux drops the packets for a listener whose backlog is full.
        stack.enter_context(socket.create_server((proxy.host, proxy.port), backlog=0))
        with suppress(TimeoutError):
            while True:
                stack.enter_context(socket.create_connection((proxy.host, proxy.port), 0.5))
        gateway.call("POST", "/detect", IMAGE).refused(503)  # the call gives up after 30 s
