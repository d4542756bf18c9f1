"""Connections that idle, dawdle or hoard, on real sockets and a clock that the test turns."""

import asyncio
import socket
from contextlib import asynccontextmanager

import grpc
import pytest
import uvloop

from boxcar.client.address import Address
from boxcar.client.transport import GRPC_CHANNEL
from boxcar.ingress import peers
from boxcar.ingress.front import Front
from boxcar.ingress.grpc_relay import INFER, STREAM
from boxcar.ingress.messages import Route, Settings, State
from boxcar.ingress.metrics import with_samples
from boxcar.ingress.service import serve

MIB = 2**20
HEAD = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"
H2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


class Ingress:
    """One with no Triton behind it."""

    def __init__(self, folder):
        sockets = {kind: socket.create_server(("127.0.0.1", 0)) for kind in ("http", "grpc")}
        self.ports = {kind: each.getsockname()[1] for kind, each in sockets.items()}
        absent = Address.of_socket("http", f"{folder}/absent")
        listeners = {kind: each.detach() for kind, each in sockets.items()}
        routes = {"m": Route("detector", 10 * MIB, 1, 1, (1, 1, 1))}
        self.front = Front(Settings(listeners, *[absent] * 3, None), State(routes, True, 0, {}, {}))
        self.writers = []

    async def connect(self, sent=b"", port="http"):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.ports[port])
        self.writers.append(writer)
        writer.write(sent)
        while writer.transport.get_write_buffer_size():
            await asyncio.sleep(0.01)
        await settle()
        return reader

    def channel(self, port=None):
        return grpc.aio.insecure_channel(f"127.0.0.1:{port or self.ports['grpc']}", GRPC_CHANNEL)

    async def stalling_port(self, count):
        """A way to the gRPC port that passes on only so many bytes of each connection."""

        async def copy(reader, writer, left):
            while left and (data := await reader.read(min(left, MIB))):
                writer.write(data)
                left -= len(data)
            if left:
                writer.close()

        async def join(reader, writer):
            theirs = await self.connect(port="grpc")
            await asyncio.gather(
                copy(reader, self.writers[-1], count),
                copy(theirs, writer, 2**40),
                return_exceptions=True,
            )

        self.stalling = await asyncio.start_server(join, "127.0.0.1", 0)
        return self.stalling.sockets[0].getsockname()[1]

    async def holds(self, count):
        while self.front.peers._total < count:
            await asyncio.sleep(0.01)

    async def pass_time(self, seconds):
        for peer in self.front.peers:
            peer.quiet_since -= seconds
        self.front.time_out()


async def settle():
    for _ in range(20):
        await asyncio.sleep(0.005)


@asynccontextmanager
async def running(folder):
    ingress, opened = Ingress(folder), asyncio.Event()
    serving = asyncio.create_task(serve(ingress.front, opened.set))
    await opened.wait()
    try:
        yield ingress
    finally:
        for writer in ingress.writers:
            writer.transport.abort()
        ingress.front.follow(ingress.front.state._replace(stopping=True))
        await serving


def run(scenario):
    return uvloop.run(asyncio.wait_for(scenario, 60))


async def outcome(reader):
    """The status of its answer, "closed", or None if it is still open."""
    await settle()
    said = bytes(reader._buffer)
    if said.startswith(b"HTTP"):
        return int(said[9:12])
    return "closed" if reader._eof or reader.exception() else None


@pytest.mark.parametrize(
    ("sent", "port", "seconds", "expected"),
    [
        (b"", "http", 25, None),
        (b"", "http", 31, "closed"),
        (b"", "grpc", 31, "closed"),
        (H2_PREFACE, "grpc", 25, None),
        (H2_PREFACE, "grpc", 31, "closed"),
        (b"POST /v2/mod", "http", 31, "closed"),
        (HEAD % MIB + b"a", "http", 31, 408),
        (HEAD % (2 * MIB) + bytes(MIB), "http", 85, None),
        (HEAD % (2 * MIB) + bytes(MIB), "http", 99, 408),
    ],
    ids=lambda value: str(len(value)) if isinstance(value, bytes) else None,
)
def test_idle_and_slow_connections_time_out(sent, port, seconds, expected, tmp_path):
    async def scenario():
        async with running(tmp_path) as ingress:
            reader = await ingress.connect(sent, port)
            await ingress.pass_time(seconds)
            return await outcome(reader)

    assert run(scenario()) == expected


def test_a_grpc_message_that_stalls_times_out_and_an_idle_stream_later(tmp_path):
    async def scenario():
        async with running(tmp_path) as ingress, ingress.channel() as channel:
            silent, stream = channel.stream_unary(INFER)(), channel.stream_stream(STREAM)()
            while len(ingress.front.peers) < 3:
                await asyncio.sleep(0.01)
            await ingress.pass_time(31)
            assert (await silent.code()).name == "DEADLINE_EXCEEDED" and not stream.done()
            await ingress.pass_time(3600)
            assert "too slowly" in await stream.details()

    run(scenario())


def test_the_largest_upload_gives_way_when_all_together_hold_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "_MAX_HELD_BYTES", 0)  # which leaves twice the largest request

    async def scenario():
        async with running(tmp_path) as ingress:
            uploads = [
                await ingress.connect(HEAD % (10 * MIB) + bytes(mib * MIB)) for mib in (7, 9, 3, 2)
            ]
            return [await outcome(each) for each in uploads]

    assert run(scenario()) == [None, 503, None, None]


def test_a_grpc_upload_counts_too(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "_MAX_HELD_BYTES", 0)

    async def scenario():
        async with running(tmp_path) as ingress:
            port = await ingress.stalling_port(9 * MIB)
            async with ingress.channel(port) as channel:
                call = channel.unary_unary(INFER)(bytes(10 * MIB))
                await ingress.holds(9 * MIB)
                others = [await ingress.connect(HEAD % (10 * MIB) + bytes(6 * MIB)) for _ in "ab"]
                assert (await call.code()).name == "UNAVAILABLE"
                assert [await outcome(each) for each in others] == [None, None]

    run(scenario())


def test_samples_join_tritons_metrics():
    tritons = '# TYPE a gauge\na{m="x"} 2\n# TYPE b_total counter\nb_total{m="x"} 1\n'
    assert with_samples(tritons, {'a{m="x"}': 3, 'a{m="y"}': 1, "c_total": 0}) == (
        '# TYPE a gauge\na{m="y"} 1\na{m="x"} 5\n# TYPE b_total counter\nb_total{m="x"} 1\n'
        "# TYPE c_total counter\nc_total 0\n"
    )
