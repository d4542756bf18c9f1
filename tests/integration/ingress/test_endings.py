"""Connections that end early, late or slowly lose no answer, and leave nothing behind."""

import http.client
import signal
import socket
import ssl
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import grpc
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.own_models import write_spread
from benchmarks.fixtures.traffic import wait_for

from boxcar.client import wire
from boxcar.client.transport import GRPC_CHANNEL
from boxcar.client.wire.grpc import grpc_outputs, grpc_request
from boxcar.ingress.grpc_relay import INFER, STREAM

from tests.support.certificates import write_certificate_with_key
from tests.support.gateways import gateway_on

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("triton")]
MIB = 2**20
HEAD = b"POST /v2/models/detect/infer HTTP/1.1\r\nHost: a\r\n"


@pytest.fixture(scope="module")
def served(triton, tiny_repository):
    with Served("--repository", tiny_repository) as running:
        yield running


def connect(address):
    return socket.create_connection((address.host, address.port), 20)


def ingress_mib(served):
    return served.process_of("boxcar.ingress").memory_info().rss / MIB


@contextmanager
def slow_link_to(address):
    """Gives an address for one connection, whose replies come at about 2 MB a second."""
    passed = []

    def copy(source, sink, pause):
        with suppress(OSError):
            while data := source.recv(2**14):
                sink.sendall(data)
                passed.append(pause)
                time.sleep(pause)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def join():
        with listener.accept()[0] as near, connect(address) as far:
            threading.Thread(target=copy, args=(far, near, 0.008), daemon=True).start()
            copy(near, far, 0)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=join, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", lambda: sum(map(bool, passed)) > 50


@pytest.mark.parametrize("why", ["stop", "age"])
def test_a_reply_on_a_slow_link_arrives_whole(why, tiny_repository):
    message = grpc_request("blank", [wire.RawTensor.of_bytes("INPUT", bytes(6 * MIB))])
    flags = ["--max-connection-age=1"] * (why == "age")
    with (
        Served("--repository", tiny_repository, *flags) as served,
        slow_link_to(served.grpc_address) as (target, is_under_way),
        grpc.insecure_channel(target, GRPC_CHANNEL) as channel,
    ):
        call = channel.unary_unary(INFER).future(message, timeout=60)
        if why == "stop":
            wait_for(is_under_way)
            served.process.send_signal(signal.SIGTERM)
        assert len(grpc_outputs(call.result())["OUTPUT"].content) == 6 * MIB + 4


def test_idle_tls_clients_are_closed_at_a_stop(tiny_repository, program, tmp_path):
    pem = write_certificate_with_key(program, tmp_path / "both.pem")
    context = ssl.create_default_context(cafile=pem)
    with gateway_on(tiny_repository, f"--tls-certificate={pem}") as gateway, ExitStack() as idle:
        for address in (gateway.address, gateway.served.address):
            line = http.client.HTTPSConnection(address.authority, context=context)
            idle.enter_context(closing(line)).request("GET", "/v2")
            line.getresponse().read()
        gateway.served.process.send_signal(signal.SIGTERM)
        assert gateway.served.process.wait(20) == 0  # the ingress's deadline is 25 s
        assert "error" not in gateway.served.log


def test_an_idle_stream_to_an_own_model_ends_at_a_stop(own_repository):
    write_spread(own_repository)
    done = threading.Event()

    def messages():
        yield grpc_request("spread", [wire.RawTensor("x", "FP32", [1], bytes(4))])
        done.wait()

    with (
        Served("--repository", own_repository) as served,
        grpc.insecure_channel(served.grpc_address.authority, GRPC_CHANNEL) as channel,
    ):
        stream = channel.stream_stream(STREAM)(messages())
        next(stream)
        served.process.send_signal(signal.SIGTERM)
        threading.Timer(9, stream.cancel).start()  # a busy stream would get 10 s
        try:
            with pytest.raises(grpc.RpcError, match="The server is stopping"):
                list(stream)
        finally:
            done.set()


def test_a_bad_chunk_is_refused_when_it_comes(served):
    with connect(served.address) as line:
        line.sendall(HEAD + b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n")
        assert line.recv(99).startswith(b"HTTP/1.1 100")
        line.sendall(b"zz\r\n")
        assert line.recv(999).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("half", [False, True])
def test_a_client_that_leaves_mid_upload_logs_no_traceback(half, served):
    before = served.log.count("cut short")
    with connect(served.address) as line:
        line.sendall(HEAD + b"Content-Length: 99\r\nExpect: 100-continue\r\n\r\n")
        line.recv(99)
        line.sendall(b"abc")
        if half:
            line.shutdown(socket.SHUT_WR)
            assert b"cut short" in line.makefile("rb").read()
    wait_for(lambda: served.log.count("cut short") > before)
    assert "Traceback" not in served.log


def test_idle_connections_keep_no_reply(served):
    tensor = wire.RawTensor.of_bytes("INPUT", bytes(20 * MIB))
    request, before = wire.binary_request(served.address, "blank", [tensor]), ingress_mib(served)
    with ExitStack() as idle:
        for _ in range(15):
            idle.enter_context(closing(wire.HttpConnection(served.address))).send(request).checked()
        assert ingress_mib(served) < before + 150


def test_refused_grpc_messages_are_freed(served):
    message = grpc_request("absent", [wire.RawTensor.of_bytes("image", bytes(20 * MIB))])
    before = ingress_mib(served)
    with grpc.insecure_channel(served.grpc_address.authority, GRPC_CHANNEL) as channel:
        assert len(list(channel.stream_stream(STREAM)(iter([message] * 25)))) == 25
    wait_for(lambda: ingress_mib(served) < before + 250, 5)
