"""The shipped nginx configuration, on a real nginx."""

import http.server
import threading
from contextlib import closing, contextmanager

import pytest

import boxcar
from boxcar.client import wire
from boxcar.client.address import Address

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
    "path", ["models/detect_detector/infer", "models/blank/infer", "repository/index"]
)
def test_other_routes_are_closed(path, status_of):
    assert status_of(f"/v2/{path}", b"") == 404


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
