"""The gRPC port's framing, on a transport that only records."""

from unittest.mock import Mock

import h2.connection
import h2.events

from boxcar.ingress.grpc import GrpcConnection
from boxcar.ingress.peers import Peers
from boxcar.ingress.refusal import Refusal


def test_a_large_frame_may_come_in_the_packet_that_acknowledges_the_settings():
    written = bytearray()
    transport = Mock(
        write=written.extend, is_closing=lambda: False, get_write_buffer_size=lambda: 0
    )
    relay = Mock(front=Mock(peers=Peers()), admit=Mock(side_effect=Refusal(401, "No key.")))
    server, client = GrpcConnection(relay), h2.connection.H2Connection()
    server.connection_made(transport)
    client.initiate_connection()
    server.data_received(client.data_to_send())
    client.receive_data(bytes(written))
    written.clear()

    head = {":method": "POST", ":scheme": "http", ":authority": "here", ":path": "/a/b"}
    client.send_headers(1, list(head.items()))
    client.send_data(1, bytes(40_000))
    server.data_received(client.data_to_send())

    events = client.receive_data(bytes(written))
    assert not any(isinstance(each, h2.events.ConnectionTerminated) for each in events)
    (reply,) = (each for each in events if isinstance(each, h2.events.ResponseReceived))
    assert dict(reply.headers)[b"grpc-status"] == b"16"
