"""Who may call the gateway, and how it starts and stops."""

import base64
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmarks.fixtures.harness import alive, form_request
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.client.wire.http import exchange

from tests.support.gateways import assert_lists, gateway_on
from tests.support.in_process import error_line, run
from tests.support.scenes import EXPECTED, IMAGE, encoded, scene


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_other_sites_change_nothing(headers, gateway):
    for method, path in (("PUT", "/streams/a"), ("DELETE", "/streams/a"), ("POST", "/detect")):
        gateway.call(method, path, {"source": "rtsp://127.0.0.1:1/a"}, headers).refused(403)
    assert gateway.get("/streams").json == []
    assert gateway.call("POST", "/detect", IMAGE, {"Origin": gateway.url}).status == 200


@pytest.fixture(scope="module")
def keyed(triton, tiny_model, tmp_path_factory):
    """A gateway with the key `k:1`, before a detector whose queue holds one request."""
    folder = tmp_path_factory.mktemp("keyed")
    root = boxcar.build(tiny_model, folder / "r", backend="onnxruntime", max_queue=1)
    environment = os.environ | {"BOXCAR_API_KEY": "k:1"}
    with gateway_on(root, f"--streams-overlay={folder}/o.json", env=environment) as gateway:
        yield gateway


def test_the_key_is_not_on_a_command_line(keyed):
    assert "k:1" not in " ".join(keyed.process().cmdline())


@pytest.mark.parametrize(
    "path", ["/", "/docs", "/openapi.json", "/static/page.css", "/metrics", "/events", "/x"]
)
def test_a_wrong_key_opens_nothing(path, keyed):
    keyed.get(path, Authorization="Bearer k:2").refused(401)


def test_detecting_needs_the_key(keyed):
    keyed.call("POST", "/detect", IMAGE).refused(401)


@pytest.mark.parametrize("probe", ["/ready", "/live"])
def test_the_probes_need_no_key(probe, keyed):
    assert keyed.get(probe).status == 200


@pytest.mark.parametrize(
    "headers",
    [{"Authorization": f"Basic {base64.b64encode(b'anyone:k:1').decode()}"}, {"X-API-Key": "k:1"}],
)
def test_the_ways_to_send_the_key(headers, keyed):
    assert keyed.get("/models", **headers, Host="detector.example").status == 200


def test_overload_says_when_to_retry(keyed):
    slow, key = encoded(scene(3000, 3000)), {"Authorization": "Bearer k:1"}
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda _: keyed.call("POST", "/detect", slow, key), range(48)))
    assert {reply.status for reply in replies} == {200, 503}
    refused = next(reply for reply in replies if reply.status == 503)
    assert "overloaded" in refused.refused(503) and refused.headers["Retry-After"] == "1"


def test_beyond_localhost_with_no_key_it_warns_and_refuses_edits(triton, tiny_repository, tmp_path):
    overlay = tmp_path / "o.json"
    flags = ("--gateway-host=0.0.0.0", f"--streams-overlay={overlay}")
    with gateway_on(tiny_repository, *flags) as gateway:
        assert "beyond localhost with no key" in gateway.served.log
        put = gateway.call("PUT", "/streams/a", {"source": "rtsp://127.0.0.1:1/a"})
        assert "BOXCAR_API_KEY" in put.refused(403) and not overlay.exists()
        assert_lists(gateway.call("POST", "/detect", IMAGE).json, EXPECTED)


@pytest.mark.thorough
def test_it_is_not_ready_while_the_detector_is_stopped(triton, tiny_repository, tmp_path):
    """Triton's own routes stay green then."""
    with gateway_on(tiny_repository, f"--streams-overlay={tmp_path}/o.json") as gateway:
        assert gateway.get("/ready").status == 200
        with gateway.served.unsupervised():
            gateway.served.process_of("detect_detector").suspend()
            wait_for(lambda: gateway.get("/ready").status == 503)
            assert gateway.get("/live").status == 200
        wait_for(lambda: gateway.get("/ready").status == 200)


@pytest.mark.thorough
def test_killing_the_server_ends_the_gateway_too(triton, tiny_repository, tmp_path):
    with gateway_on(tiny_repository, f"--streams-overlay={tmp_path}/o.json") as gateway:
        everything = gateway.served.descendants()
        assert gateway.process() in everything
        gateway.served.process.kill()
        wait_for(lambda: not alive(everything), 20)


@pytest.mark.thorough
def test_stopping_answers_the_request_in_flight(triton, tiny_repository, tmp_path):
    with gateway_on(tiny_repository, f"--streams-overlay={tmp_path}/o.json") as gateway:
        request = form_request(gateway.address, "/detect", IMAGE)
        with (
            gateway.events(),
            socket.create_connection(("127.0.0.1", gateway.address.port)) as connection,
        ):
            connection.sendall(request[:-100])
            gateway.get("/live")
            stopping = threading.Thread(target=gateway.served.stop)
            stopping.start()
            wait_for(lambda: "Stopping" in gateway.served.log)
            stopping.join(1)
            assert_lists(json.loads(exchange(connection, request[-100:]).body), EXPECTED)
            stopping.join()
        assert gateway.served.process.returncode == 0 and "error" not in gateway.served.log


def test_a_port_in_use_names_its_flag(gateway):
    done = run("serve", "absent.onnx", f"--gateway-port={gateway.address.port}")
    assert "--gateway-port" in error_line(done)
