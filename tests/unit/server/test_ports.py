import socket

import pytest

from boxcar.core.errors import ServerError, UsageError
from boxcar.server.ports import Ports


def test_each_zero_becomes_a_port_of_its_own_that_a_server_can_take():
    with Ports("localhost", 0, 0, 0).reserved() as ports:
        assert (ports.host, len({0, ports.http, ports.grpc, ports.metrics})) == ("127.0.0.1", 4)
        socket.create_server((ports.host, ports.http)).close()


def test_a_port_in_use_names_its_flag():
    with socket.create_server(("127.0.0.1", 0)) as other:
        ports = Ports(http=0, grpc=other.getsockname()[1], metrics=0)
        with pytest.raises(ServerError, match=r"is in use.*--grpc-port"):
            ports.check()


def test_one_port_cannot_serve_twice():
    with pytest.raises(UsageError, match="for another port too"):
        Ports(http=9100, grpc=0, metrics=9100).check()
