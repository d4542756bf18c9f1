"""TLS on both ports and on the gateway."""

import json
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from benchmarks.fixtures.traffic import Traffic, wait_for

import boxcar
from boxcar.cli.connection import Target
from boxcar.client import wire
from boxcar.server import presence

from tests.support.certificates import write_certificate
from tests.support.gateways import serving
from tests.support.in_process import error_line, run
from tests.support.scenes import IMAGE, assert_finds


@pytest.fixture(scope="module")
def folder(program, tmp_path_factory):
    """Two certificates with their keys, a copy of those in use, and a file that trusts both."""
    root = tmp_path_factory.mktemp("tls")
    for name in ("first", "second"):
        (root / name).mkdir()
        write_certificate(program, root / name, name)
    shutil.copytree(root / "first", root / "live")
    both = (root / name / "certificate.pem" for name in ("first", "second"))
    (root / "trusted.pem").write_text("".join(each.read_text() for each in both))
    return root


@pytest.fixture(scope="module")
def secured(triton, tiny_repository, video, folder):
    flags = (f"--tls-certificate={folder}/live/certificate.pem", f"--tls-key={folder}/live/key.pem")
    flags += ("--max-connection-age=0.3", "--ingress-processes=2")
    streams = [{"id": "clip", "source": str(video), "max_fps": 2}]
    with serving(tiny_repository, folder, streams, *flags) as gateway:
        trusting = (*gateway.served.both, gateway.address)
        gateway.all = [replace(each, ca_file=str(folder / "trusted.pem")) for each in trusting]
        yield gateway


def ask(address, path, body=None):
    with closing(wire.HttpConnection(address)) as line:
        return json.loads(line.send(wire.http_request(address, path, body)).checked().body)


def name_on_certificate(address):
    with wire.open_socket(address, 30) as line:
        return dict(line.getpeercert()["subject"][0])["commonName"]


def test_both_ports_and_the_gateway_serve_tls_and_nothing_else(secured):
    http, grpc, gateway = secured.all
    assert [each.scheme for each in secured.all] == ["https", "grpcs", "https"]
    for address in (http, grpc):
        assert_finds(boxcar.Client(str(address), ca_file=address.ca_file).detect(IMAGE))
    assert len(ask(gateway, "/detect", IMAGE)) == 2
    for address in (http, gateway):
        with pytest.raises(ConnectionError):
            ask(replace(address, scheme="http"), "/v2")
    with pytest.raises(boxcar.BoxcarError, match="TLS"):
        boxcar.Client(str(http), retry_for=0).detect(IMAGE)


def test_the_servers_own_clients_need_no_certificate(secured, monkeypatch):
    gateway = secured.all[2]
    wait_for(lambda: ask(gateway, "/streams/clip")["status"]["published"])
    # As if the server had the default port, which is what the images' health check calls.
    monkeypatch.setattr(presence, "DEFAULT_URL", secured.served.url.replace("https", "http"))
    assert Target().address().scheme == "http"
    with Target().client("detect") as client:
        assert_finds(client.detect(IMAGE))


def test_a_renewed_certificate_is_taken_up_and_no_request_fails(secured, folder):
    def names():
        return {name_on_certificate(each) for each in secured.all * 4}

    with Traffic(secured.all[:2], IMAGE, 4) as traffic:
        traffic.wait_for_more()
        shutil.copy(folder / "second/certificate.pem", folder / "live")
        assert names() == {"first"}  # as the key does not fit it yet
        shutil.copy(folder / "second/key.pem", folder / "live")
        assert names() == {"second"}
        traffic.wait_for_more(100)
    assert traffic.failures == []
    assert "The earlier certificate stays in use" in secured.served.log


def test_connections_that_never_finish_a_handshake_harm_nobody(secured):
    with ExitStack() as silent:
        for address in secured.all * 50:
            line = silent.enter_context(socket.create_connection((address.host, address.port)))
            line.sendall(b"\x16\x03\x01")
        assert len(ask(secured.all[2], "/detect", IMAGE)) == 2
    for address in secured.all:
        with pytest.raises(ssl.SSLCertVerificationError):
            name_on_certificate(replace(address, ca_file=None))
    assert "Traceback" not in secured.served.log


@pytest.mark.parametrize(
    ("certificate", "key", "said"),
    [
        ("absent.pem", "first/key.pem", "absent.pem cannot be read"),
        ("first/certificate.pem", "second/key.pem", "KEY_VALUES_MISMATCH"),
        ("first/key.pem", "first/certificate.pem", "both in PEM form"),
        ("first/certificate.pem", None, "pass --tls-key"),
        ("first/certificate.pem", "locked.pem", "has a password"),
        (None, "first/key.pem", "needs --tls-certificate"),
    ],
)
@pytest.mark.parametrize("command", ["serve", "gateway"])
def test_bad_files_are_refused_at_once(command, certificate, key, said, folder, program):
    lock = [
        "pkey",
        "-in",
        "first/key.pem",
        "-aes128",
        "-passout",
        "pass:word",
        "-out",
        "locked.pem",
    ]
    subprocess.run([program("openssl"), *lock], cwd=folder, check=True)
    given = {"--tls-certificate": certificate, "--tls-key": key}
    flags = [f"{flag}={folder / name}" for flag, name in given.items() if name]
    assert said in error_line(run(command, *flags), 2)


def test_direct_has_no_tls(folder):
    flag = f"--tls-certificate={folder}/first/certificate.pem"
    assert "needs the ingress" in error_line(run("serve", "--direct", flag), 2)
