"""Telling that a waiting request's client has left, so that its image need not be decoded.

Triton does not say: it stops reading an HTTP connection while its request waits, and it never
cancels a step that is already queued. The connection shows as closed by its peer, though. Nothing
ties a request to its connection, so one is given up only if no open connection can have sent it.
"""

import math
import time

from boxcar.core.connections import Connection, connections_to
from boxcar.core.errors import AbandonedError
from boxcar.steps.triton_server import inference_ports

_LOOK_SECONDS = 0.25
_LEAST_WAIT_SECONDS = 0.5  # a client such as `nc` closes its side at once, and still listens


class Abandonment:
    def __init__(self) -> None:
        self._http_port, self._grpc_port = inference_ports()
        self._none_closed_at = -math.inf

    def check(self, payload_bytes: int) -> None:
        """Raises if the request with a payload of this size has no client any more."""
        if time.monotonic() - self._none_closed_at < _LOOK_SECONDS:
            return
        connections = connections_to((self._http_port, self._grpc_port))
        if not any(connection.peer_closed for connection in connections):
            self._none_closed_at = time.monotonic()
            return
        senders = [each for each in connections if self._may_have_sent(each, payload_bytes)]
        if senders and all(map(_has_left, senders)):
            raise AbandonedError("The client closed its connection while the request waited.")

    def _may_have_sent(self, connection: Connection, payload_bytes: int) -> bool:
        # gRPC carries many requests at once, so who spoke last says nothing there.
        waits = connection.port == self._grpc_port or connection.awaits_reply
        return waits and connection.bytes_received >= payload_bytes


def _has_left(connection: Connection) -> bool:
    return connection.peer_closed and connection.seconds_since_received > _LEAST_WAIT_SECONDS
