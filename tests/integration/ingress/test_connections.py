"""What HTTP and gRPC allow a client to do with its connection."""

import asyncio
import http.client
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import Traffic, wait_for
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tritonclient.grpc import service_pb2

import boxcar
from boxcar.client import wire
from boxcar.client.transport import GRPC_CHANNEL
from boxcar.client.wire.grpc import grpc_outputs, grpc_request
from boxcar.ingress.grpc_relay import INFER, SERVICE, STREAM

from tests.support.gateways import gateway_on
from tests.support.in_process import run
from tests.support.project import CPU
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.usefixtures("triton")
RAW = {"Inference-Header-Content-Length": "0"}
H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
MESSAGE = grpc_request("detect", [wire.RawTensor.of_bytes("image", IMAGE)])


@pytest.fixture(scope="module")
def gateway(tiny_repository):
    with gateway_on(tiny_repository) as running:
        yield running


@pytest.fixture(params=["ingress", "gateway"])
def http_port(request, gateway):
    """An address, and the path that takes a raw image there."""
    if request.param == "gateway":
        return gateway.address, "/detect"
    return gateway.served.address, "/v2/models/detect/infer"


def connect(address):
    return closing(http.client.HTTPConnection(address.host, address.port, timeout=30))


def channel_to(served, *options):
    return grpc.insecure_channel(served.grpc_address.authority, [*GRPC_CHANNEL, *options])


def finds_both(reply):
    body = reply.read()
    return reply.status == 200 and b"red" in body and b"blue" in body


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upgrade_header_is_ignored_and_the_body_is_kept(chunked, http_port, gateway):
    address, path = http_port
    with connect(address) as line:
        for _ in range(2):
            line.request("POST", path, iter([IMAGE]) if chunked else IMAGE, RAW | H2C)
            assert finds_both(line.getresponse())
    assert "upgrade" not in gateway.served.log.lower()


def test_the_target_may_be_a_whole_url(http_port):
    address, path = http_port
    with connect(address) as line:
        line.request("POST", f"{address}{path}?", IMAGE, RAW)
        assert finds_both(line.getresponse())


def test_a_client_that_expects_100_continue_gets_it(http_port):
    address, path = http_port
    request = wire.http_request(address, path, IMAGE, RAW | {"Expect": "100-continue"})
    with socket.create_connection((address.host, address.port), 30) as line:
        line.sendall(request.removesuffix(IMAGE))
        assert line.recv(99).startswith(b"HTTP/1.1 100 ")
        line.sendall(IMAGE)
        assert line.recv(99).startswith(b"HTTP/1.1 200 ")


def test_pipelined_requests_are_answered_in_order_also_after_a_half_close(gateway):
    address = gateway.served.address
    requests = [wire.image_request(address, "detect", each) for each in (IMAGE, b"no image", IMAGE)]
    with socket.create_connection((address.host, address.port), 30) as line:
        line.sendall(b"".join(requests))
        line.shutdown(socket.SHUT_WR)
        replies = line.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [each[:3] for each in replies] == [b"200", b"400", b"200"]


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (b"GET /v2 HTTP/1.1\r\n\r\n", b"Host"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", b"speaks HTTP/1.1"),
        (b"GET /" + b"a" * 3000 + b" HTTP/1.1\r\nHost: a\r\n\r\n", b"2048 characters"),
        (b"PUT /v2 HTTP/1.1\r\nHost: a\r\n\r\n", b"GET and POST"),
        (
            b"POST /v2/models/detect/infer HTTP/1.1\r\nHost: a\r\nBoxcar-Classes: caf\xe9\r\n\r\n",
            b"not UTF-8",
        ),
    ],
    ids=["no host", "TLS", "long URL", "PUT", "Latin-1"],
)
def test_bad_http_gets_an_error_in_json(sent, said, gateway):
    address = gateway.served.address
    with socket.create_connection((address.host, address.port), 30) as line:
        line.sendall(sent)
        reply = line.recv(9999)
    assert reply[9:10] == b"4" and said in reply.partition(b'{"error": ')[2]


def test_http_on_the_grpc_port_gets_an_error_that_says_so(gateway):
    with connect(gateway.served.grpc_address) as line:
        line.request("GET", "/v2")
        assert b"This is the gRPC port" in line.getresponse().read()


@pytest.mark.thorough
def test_ten_thousand_requests_on_a_stream_may_be_sent_before_any_reply_is_read(gateway):
    content = wire.RawTensor.of_bytes("INPUT", bytes(1000))
    request = service_pb2.ModelInferRequest.FromString(grpc_request("blank", [content]))

    async def ids_answered():
        async with grpc.aio.insecure_channel(gateway.served.grpc_address.authority) as channel:
            parse = service_pb2.ModelStreamInferResponse.FromString
            stream = channel.stream_stream(STREAM, None, parse)(timeout=300)
            for number in range(10_000):
                request.id = str(number)
                await stream.write(request.SerializeToString())
            await stream.done_writing()
            return [each.error_message or int(each.infer_response.id) async for each in stream]

    assert asyncio.run(ids_answered()) == list(range(10_000))


@pytest.mark.thorough
def test_a_stream_does_not_overfill_a_short_queue(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path / "r", max_queue=2, **CPU)
    with Served("--repository", root) as served, channel_to(served) as channel:
        parse = service_pb2.ModelStreamInferResponse.FromString
        replies = channel.stream_stream(STREAM, None, parse)(iter([MESSAGE] * 100))
        assert [each.error_message for each in replies] == [""] * 100


def test_reflection_describes_the_service(gateway):
    with channel_to(gateway.served) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert SERVICE in database.get_services()
        (service,) = database.FindFileContainingSymbol(SERVICE).service
    assert "ModelInfer" in [each.name for each in service.method]


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("RepositoryModelUnload", "PERMISSION_DENIED"),
        ("RepositoryIndex", "PERMISSION_DENIED"),
        ("SystemSharedMemoryRegister", "PERMISSION_DENIED"),
        ("TraceSetting", "PERMISSION_DENIED"),
        ("LogSettings", "PERMISSION_DENIED"),
        ("Absent", "UNIMPLEMENTED"),
    ],
)
def test_a_closed_route_invites_no_retry(method, code, gateway):
    with channel_to(gateway.served) as channel, pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary(f"/{SERVICE}/{method}")(b"")
    assert raised.value.code().name == code


@pytest.mark.thorough
def test_a_raised_limit_reaches_a_client_that_is_connected(own_repository):
    large = grpc_request(
        "detect", [wire.RawTensor.of_bytes("image", IMAGE.ljust(100 << 20, b"\0"))]
    )
    with Served("--repository", own_repository) as served, channel_to(served) as channel:

        def is_answered():
            return channel.unary_unary(INFER).future(large).exception() is None

        assert not is_answered()
        with Traffic(served.grpc_address, IMAGE, 2) as traffic:
            flags = ("--repository", own_repository, "--max-image-bytes=110MiB", "--wait")
            assert run("configure", "detect", *flags).returncode == 0
            wait_for(is_answered)
    assert traffic.failures == []


@pytest.mark.thorough
def test_a_stop_sends_clients_away_first_and_answers_what_they_sent(tiny_repository, faults):
    with (
        gateway_on(tiny_repository) as gateway,
        channel_to(served := gateway.served) as channel,
        connect(served.address) as line,
        ThreadPoolExecutor(1) as pool,
    ):
        states = []
        channel.subscribe(states.append)
        faults.add("detect_preprocess", "execute", "hold")
        held = channel.unary_unary(INFER).future(MESSAGE)
        never = pool.submit(wait_for, lambda: served.process.poll() is not None)

        def messages():
            yield MESSAGE
            never.result()

        stream = channel.stream_stream(STREAM)(messages())
        line.request("POST", "/v2/models/detect/infer", IMAGE, RAW)
        wait_for(lambda: faults.reached("detect_preprocess", "execute") and len(states) > 1)
        wait_for(lambda: states[-1] == grpc.ChannelConnectivity.READY)
        served.process.send_signal(signal.SIGTERM)
        wait_for(lambda: states[-1] != grpc.ChannelConnectivity.READY)
        assert not held.done()
        faults.clear()

        assert grpc_outputs(held.result())["boxes"].shape == [2, 4]
        reply = line.getresponse()
        assert finds_both(reply) and reply.will_close
        assert not service_pb2.ModelStreamInferResponse.FromString(next(stream)).error_message
        assert stream.code().name == "UNAVAILABLE" and "stopping" in stream.details()
        assert served.process.wait(20) == 0
        assert "Traceback" not in served.log


@pytest.mark.thorough
def test_old_connections_are_renewed_and_no_request_fails(tiny_repository):
    with gateway_on(tiny_repository, "--max-connection-age=0.3") as gateway:
        served = gateway.served
        for address, path in ((served.address, "/v2"), (gateway.address, "/live")):
            with closing(wire.HttpConnection(address)) as line:
                wait_for(lambda: line.send(wire.http_request(address, path)).closes)  # noqa: B023
        ingress, callers = served.process_of("boxcar.ingress"), set()

        def has_had_many_connections():
            open_now = (each for each in ingress.net_connections() if each.raddr)
            callers.update(c.raddr for c in open_now if c.laddr.port == served.grpc_address.port)
            return len(callers) > 20

        with Traffic(served.both, IMAGE, 4) as traffic:
            wait_for(has_had_many_connections)
        assert traffic.failures == []
        assert_finds(boxcar.Client(served.grpc_url).detect(IMAGE))
