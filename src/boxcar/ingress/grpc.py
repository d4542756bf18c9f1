"""The gRPC port's methods, on grpcio's server."""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha import reflection, reflection_pb2
from tritonclient.grpc import service_pb2

from boxcar.ingress.front import Front
from boxcar.ingress.grpc_call import Call, code_of
from boxcar.ingress.grpc_connection import GrpcConnection
from boxcar.ingress.grpc_relay import INFER, SERVICE, STREAM, Relay
from boxcar.ingress.grpc_stream import Stream
from boxcar.ingress.messages import MAX_PROTOBUF_BYTES
from boxcar.ingress.refusal import Refusal, no_key

_NEED_NO_KEY = (f"/{SERVICE}/ServerLive", f"/{SERVICE}/ServerReady", "/grpc.health.v1.Health/Check")
_HEALTH = (*_NEED_NO_KEY, f"/{SERVICE}/ModelReady")
_METADATA_METHODS = ("ServerMetadata", "ModelMetadata", "ModelConfig", "ModelStatistics")
_REFLECTION = ("grpc.reflection.v1", "grpc.reflection.v1alpha")  # their messages are the same
_MIN_MESSAGE_LIMIT = 2**26
_MAX_AGE_SECONDS = 24 * 86_400  # grpcio takes milliseconds, in 32 bits
_MAX_DETAILS = 2000  # clients refuse long trailers
_OPTIONS = {
    "grpc.max_concurrent_streams": 1024,
    "grpc.max_metadata_size": 2**16,
    "grpc.absolute_max_metadata_size": 2**16,
    # A stream's unread messages may take this much. Its client then waits.
    "grpc.http2.lookahead_bytes": 2**20,
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.max_frame_size": 2**20,
    "grpc.http2.max_ping_strikes": 0,  # by default, clients that keep alive are cut off
    # By default grpcio drops calls when more than a thousand come at once.
    "grpc.server.max_pending_requests": 20_000,
    "grpc.server.max_pending_requests_hard_limit": 20_000,
}

_Method = Callable[[Call], Awaitable[bytes | None]]


class GrpcPort(grpc.GenericRpcHandler):  # type: ignore[misc]
    """The gRPC port. It makes a `GrpcConnection` for each client, and dispatches their calls.

    The connections lead to a grpcio server on a private socket. Such a server's limit on a message
    is fixed. So when a model needs a larger one, another server starts, and a GOAWAY moves the
    clients to that.
    """

    def __init__(self, front: Front) -> None:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log a client's bad bytes
        logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
        self._front, self._relay = front, Relay(front)
        self._connections: dict[str, GrpcConnection] = {}
        self._servers: list[Any] = []
        self._address, self._limit, self._starting = "", 0, asyncio.Lock()
        self._on_old_servers: list[GrpcConnection] = []
        self._reflection = reflection.aio.ReflectionServicer([SERVICE, reflection.SERVICE_NAME])
        self._handlers = self._all_handlers()

    def connection(self) -> GrpcConnection:
        return GrpcConnection(self._front, self._connections, self._server_address)

    async def follow_limit(self) -> None:
        """Starts another server if the limit has grown. Call it a few times a second."""
        if self._servers:
            await self._server_address()
        for connection in self._on_old_servers:
            connection.send_goaway()
        self._on_old_servers = [each for each in self._on_old_servers if each in self._front.peers]

    async def aclose(self) -> None:
        await asyncio.gather(*(server.stop(None) for server in self._servers))

    def service(self, details: Any) -> Any:
        return self._handlers.get(details.method)

    async def _server_address(self) -> str:
        async with self._starting:
            needed = max(self._front.peers.largest_request, _MIN_MESSAGE_LIMIT)
            limit = min(needed, MAX_PROTOBUF_BYTES)
            if limit > self._limit:
                age = int(
                    1000 * min(self._front.settings.port.max_connection_age, _MAX_AGE_SECONDS)
                )
                own = {"grpc.max_receive_message_length": limit, "grpc.max_connection_age_ms": age}
                server = grpc.aio.server(handlers=[self], options=list((_OPTIONS | own).items()))
                address = f"boxcar-{secrets.token_hex(8)}"
                server.add_insecure_port(f"unix-abstract:{address}")
                await server.start()
                self._on_old_servers = list(self._connections.values()) if self._servers else []
                self._servers.append(server)
                self._address, self._limit = address, limit
        return self._address

    def _all_handlers(self) -> dict[str, Any]:
        """Unary methods are registered as client-streaming, so the key is checked before a read."""
        relay = self._relay
        methods = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
        unary: dict[str, _Method] = {f"/{SERVICE}/{name}": _refuse_closed_route for name in methods}
        unary |= {path: partial(relay.forward_health, path) for path in _HEALTH}
        for path in (f"/{SERVICE}/{name}" for name in _METADATA_METHODS):
            unary[path] = partial(relay.forward, path)
        unary[INFER] = relay.infer_once
        streams: dict[str, _Method] = {STREAM: lambda call: Stream(call, relay).run()}
        for package in _REFLECTION:
            streams[f"/{package}.ServerReflection/ServerReflectionInfo"] = self._reflect
        return {
            path: grpc.stream_unary_rpc_method_handler(partial(self._serve, path, method, False))
            for path, method in unary.items()
        } | {
            path: grpc.stream_stream_rpc_method_handler(partial(self._serve, path, method, True))
            for path, method in streams.items()
        }

    async def _serve(
        self, path: str, method: _Method, is_stream: bool, _: object, context: Any
    ) -> bytes | None:
        try:
            # Any process of the machine can reach grpcio's socket, but only ours get an answer.
            if (connection := self._connections.get(context.peer())) is None:
                raise Refusal(503, "The connection is closed.")
            call = Call(context, connection, self._front.peers, is_stream)
            if path not in _NEED_NO_KEY and not self._front.has_key(call.metadata):
                with self._front.recording(call.new_record()):
                    raise no_key()
            if (reply := await method(call)) is not None:
                call.count_unsent(len(reply))
            return reply
        except Refusal as error:
            code, details = code_of(error), str(error)[:_MAX_DETAILS]
        await context.abort(code, details)
        return None

    async def _reflect(self, call: Call) -> None:
        async def requests() -> AsyncIterator[Any]:
            while (message := await call.read()) is not None:
                self._relay.check_small(message)
                try:
                    request = reflection_pb2.ServerReflectionRequest.FromString(message)
                except DecodeError:
                    raise Refusal(400, "The message is not a ServerReflectionRequest.") from None
                if request.file_containing_symbol.startswith(f"{SERVICE}."):
                    request.file_containing_symbol = SERVICE  # protobuf does not find methods
                yield request

        async for reply in self._reflection.ServerReflectionInfo(requests(), None):
            call.write(reply.SerializeToString())
            await call.flush()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback when it cannot end a call because the client has just left."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


async def _refuse_closed_route(call: Call) -> None:
    raise Refusal(403, "boxcar closes Triton's model-control, shared-memory, log and trace routes.")
