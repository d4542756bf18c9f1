"""The shipped nginx configuration, on a real nginx."""

import subprocess
from contextlib import closing

import pytest
from benchmarks.fixtures.harness import free_address

import boxcar
from boxcar.client import wire

from tests.support.in_process import run
from tests.support.programs import nginx
from tests.support.project import ROOT, replaced
from tests.support.scenes import IMAGE, assert_finds


@pytest.fixture
def proxy(server, program, tmp_path):
    """The shipped nginx configuration, with its limits made small."""
    certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    certificate += [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        "key.pem",
        "-out",
        "certificate.pem",
    ]
    subprocess.run(
        [program("openssl"), *certificate], cwd=tmp_path, check=True, capture_output=True
    )
    address = free_address("https")
    site = (ROOT / "deploy/nginx.conf").read_text()
    changes = {
        "127.0.0.1:8000": server.address.authority,
        "8443": address.authority,
        "/etc/boxcar": str(tmp_path),
        "REPLACE-WITH-A-KEY": SECRET,
    }
    for old, new in (changes | {"100r/s": "1r/m", "burst=200": "burst=30"}).items():
        site = replaced(site, old, new)
    with nginx(program, site, address, tmp_path):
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
