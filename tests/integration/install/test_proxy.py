"""The shipped nginx configuration, on a real nginx."""

import gzip
import http.server
import threading
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from benchmarks.fixtures.harness import free_address
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.client import wire
from boxcar.client.address import Address

from tests.support.gateways import gateway_on
from tests.support.in_process import run
from tests.support.proxy import shipped_proxy
from tests.support.scenes import IMAGE, assert_finds


@pytest.fixture
def proxy(server, program, tmp_path):
    """The shipped nginx configuration, with its limits made small."""
    limits = {"100r/s": "1r/m", "burst=200": "burst=30"}
    with shipped_proxy(program, [server.address], SECRET, tmp_path, limits) as address:
        yield address


SECRET = "Aa+/.$(" + "k" * 80
KEY = {"Authorization": f"Bearer {SECRET}"}


@pytest.fixture
def trusted(proxy, tmp_path):
    return tmp_path / "certificate.pem"


@pytest.fixture
def status_of(proxy, trusted, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    with closing(wire.HttpConnection(proxy)) as connection:

        def send(path, body=None, **headers):
            return connection.send(wire.http_request(proxy, path, body, KEY | headers)).status

        yield send


def test_an_unknown_certificate_is_refused(proxy):
    with pytest.raises(boxcar.ServerError, match="TLS"):
        boxcar.Client(str(proxy), headers=KEY).detect(IMAGE)


def test_it_needs_the_key(proxy, trusted):
    with pytest.raises(boxcar.ServerError, match="valid key"):
        boxcar.Client(str(proxy), ca_file=trusted).detect(IMAGE)


@pytest.mark.parametrize("wrong", [SECRET.lower(), SECRET[:-1], SECRET + "k"])
def test_the_key_must_be_exact(wrong, status_of):
    assert status_of("/v2/health/ready", Authorization=f"Bearer {wrong}") == 401


def test_the_client_passes(proxy, trusted):
    assert_finds(boxcar.Client(str(proxy), headers=KEY, ca_file=trusted).detect(IMAGE))


def test_the_command_passes(proxy, trusted, photo):
    header = f"--header=Authorization: {KEY['Authorization']}"
    assert "blue" in run("detect", photo, "--url", proxy, "--ca-file", trusted, header).stdout
    access = ("--url", proxy, "--ca-file", trusted, header)
    assert "detect runs in FP32" in run("status", "--check", *access).stdout
    assert run("probe", "--images", photo, "--rate=20", "--seconds=0.1", *access).returncode == 0


@pytest.mark.parametrize(
    "path",
    [
        *("models/detect_detector/infer", "models/detect_detector/versions/1/infer"),
        *("models/detect_detector", "models/detect@_crops/infer", "models/blank/infer"),
        *("repository/index", "logging", "models/detect/trace/setting"),
    ],
)
def test_other_routes_are_closed(path, status_of):
    assert status_of(f"/v2/{path}", b"") == 404


def test_the_routes_that_tritons_clients_read_are_open(status_of):
    paths = ["", "/health/live", "/health/ready", "/models/stats"]
    for model in ("/models/detect", "/models/detect/versions/1"):
        paths += [model + route for route in ("", "/ready", "/config", "/stats")]
    assert {path: status_of(f"/v2{path}") for path in paths} == dict.fromkeys(paths, 200)


def test_a_name_that_starts_like_a_closed_one_is_passed_on(proxy, trusted):
    with pytest.raises(boxcar.ServerError, match="unknown model"):
        boxcar.Client(str(proxy), "blanket", headers=KEY, ca_file=trusted).detect(IMAGE)


def test_a_compressed_body_passes_and_the_log_names_its_caller(status_of, tmp_path):
    headers = {"Inference-Header-Content-Length": 0, "Content-Encoding": "gzip"}
    assert status_of("/v2/models/detect/infer?key=word", gzip.compress(IMAGE), **headers) == 200
    log = tmp_path / "boxcar.log"
    wait_for(log.read_text)
    assert 'caller=first-caller POST "/v2/models/detect/infer" 200' in log.read_text()
    assert SECRET not in log.read_text() and "word" not in log.read_text()


def test_grpc_passes_with_the_key(server, program, tmp_path):
    front = free_address("grpcs")
    changes = {"listen 8444": f"listen {front.authority}"}
    changes["127.0.0.1:8001"] = server.grpc_address.authority
    access = {"ca_file": tmp_path / "certificate.pem", "retry_for": 0}
    with shipped_proxy(program, [server.address], SECRET, tmp_path, changes):
        assert_finds(boxcar.Client(str(front), headers=KEY, **access).detect(IMAGE))
        with pytest.raises(boxcar.ServerError, match="valid key"):
            boxcar.Client(str(front), **access).detect(IMAGE)


@pytest.mark.thorough
@pytest.mark.parametrize("has_key", [False, True])
def test_the_gateway_passes_only_if_it_has_a_key(
    has_key, triton, tiny_repository, program, tmp_path
):
    front = replace(free_address("https"), ca_file=str(tmp_path / "certificate.pem"))
    key = {"X-API-Key": "word"}
    with gateway_on(tiny_repository, *["--api-key=word"] * has_key) as gateway:
        changes = {"listen 8445": f"listen {front.authority}"}
        changes["127.0.0.1:5000"] = gateway.address.authority
        with (
            shipped_proxy(program, [gateway.served.address], SECRET, tmp_path, changes),
            closing(wire.HttpConnection(front)) as line,
        ):
            statuses = [
                line.send(wire.http_request(front, "/detect", IMAGE, headers)).status
                for headers in ({}, key, key | {"Origin": front}, key | {"Origin": "https://other"})
            ]
            moved = line.send(wire.http_request(front, "/streams/", None, key))
    assert statuses == ([401, 200, 200, 403] if has_key else [403] * 4)
    assert not has_key or moved.headers["location"] == f"{front}/streams"


def test_the_rate_is_bounded(status_of):
    statuses = [status_of("/v2/health/ready") for _ in range(35)]
    assert (statuses[0], statuses[-1]) == (200, 503)


def test_the_body_is_bounded(status_of):
    assert status_of("/v2/models/detect/infer", **{"Content-Length": 10**8}) == 413


@contextmanager
def failing_replica(status):
    """Answers each POST with the status, or hangs up if that is None."""
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            if status:
                self.send_error(status)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as replica:
        threading.Thread(target=replica.serve_forever, daemon=True).start()
        try:
            yield Address("http", *replica.server_address), paths
        finally:
            replica.shutdown()


@pytest.mark.parametrize("status", [503, None], ids=["full", "hangs up"])
def test_a_post_goes_on_to_the_next_replica(status, server, program, tmp_path):
    with (
        failing_replica(status) as (failing, paths),
        shipped_proxy(program, [failing, server.address], SECRET, tmp_path, {}) as proxy,
        boxcar.Client(
            str(proxy), headers=KEY, ca_file=tmp_path / "certificate.pem", retry_for=0
        ) as client,
    ):
        for _ in range(8):
            assert_finds(client.detect(IMAGE))
    assert len(paths) > 1  # nginx goes on trying it, as it may be back
