"""Connections that idle, dawdle or hoard, on a clock that the test turns."""

import asyncio
import time
from unittest.mock import Mock

import pytest

from boxcar.ingress import peers
from boxcar.ingress.front import Front
from boxcar.ingress.grpc import GrpcConnection
from boxcar.ingress.grpc_relay import Relay
from boxcar.ingress.http import HttpConnection
from boxcar.ingress.messages import Route, Settings, State
from boxcar.ingress.metrics import with_samples

MIB = 2**20
HEAD = b"POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture
def front():
    routes = {"m": Route("detector", 10 * MIB, 1, 1, (1, 1, 1))}
    return Front(Settings({}, None, None, None, None), State(routes, True, 0, {}, {}))


def connect(front, sent=b"", grpc=False):
    transport = Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0})
    connection = GrpcConnection(Relay(front)) if grpc else HttpConnection(front, None)
    connection.connection_made(transport)
    connection.feed(sent)
    return connection


async def outcome(connection):
    await asyncio.sleep(0)
    written = connection.transport.writelines.call_args
    return (
        "closed" if connection.transport.abort.called else written and int(written[0][0][0][9:12])
    )


@pytest.mark.parametrize(
    ("sent", "grpc", "seconds", "expected"),
    [
        (b"", False, 29, None),
        (b"", False, 31, "closed"),
        (b"", True, 31, "closed"),
        (b"POST /v2/mod", False, 31, 408),
        (HEAD % MIB + b"a", False, 31, 408),
        (HEAD % (2 * MIB) + bytes(MIB), False, 90, None),
        (HEAD % (2 * MIB) + bytes(MIB), False, 99, 408),
    ],
    ids=lambda value: str(len(value)) if isinstance(value, bytes) else None,
)
def test_idle_and_slow_connections_time_out(sent, grpc, seconds, expected, front):
    async def scenario():
        connection = connect(front, sent, grpc)
        connection.quiet_since = time.monotonic() - seconds
        front.time_out()
        return await outcome(connection)

    assert asyncio.run(scenario()) == expected


def test_the_largest_upload_gives_way_when_all_together_hold_too_much(front, monkeypatch):
    monkeypatch.setattr(peers, "_MAX_HELD_BYTES", 0)  # which leaves twice the largest request

    async def scenario():
        uploads = [connect(front, HEAD % (10 * MIB) + bytes(mib * MIB)) for mib in (7, 9, 4, 1)]
        return [await outcome(each) for each in uploads]

    assert asyncio.run(scenario()) == [None, 503, None, None]


def test_samples_join_tritons_metrics():
    tritons = '# TYPE a gauge\na{m="x"} 2\n# TYPE b_total counter\nb_total{m="x"} 1\n'
    assert with_samples(tritons, {'a{m="x"}': 3, 'a{m="y"}': 1, "c_total": 0}) == (
        '# TYPE a gauge\na{m="y"} 1\na{m="x"} 5\n# TYPE b_total counter\nb_total{m="x"} 1\n'
        "# TYPE c_total counter\nc_total 0\n"
    )
