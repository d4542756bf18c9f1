"""Passing a gRPC call's message to Triton as it came, and the reply back."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import grpc

from boxcar.client.transport import GRPC_CHANNEL
from boxcar.core.contract import ARRIVED_PARAMETER
from boxcar.ingress.front import Front, lane_for, raise_if_retryable
from boxcar.ingress.grpc_call import Call, GrpcError
from boxcar.ingress.grpc_checks import GrpcRequest
from boxcar.ingress.lanes import QUICK
from boxcar.ingress.queue import LostError, ModelQueue, Ticket
from boxcar.ingress.records import Record
from boxcar.ingress.refusal import Refusal, too_large

SERVICE = "inference.GRPCInferenceService"
INFER, STREAM = f"/{SERVICE}/ModelInfer", f"/{SERVICE}/ModelStreamInfer"
_CHANNEL = [*GRPC_CHANNEL, ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
# Triton and users' models answer UNAVAILABLE too, so gRPC's own failures are known by their text.
_NO_CONNECTION = re.compile(
    r"(?i)(failed to connect|socket closed|stream removed|recvmsg|sendmsg|connection reset|"
    r"broken pipe|end of tcp stream|goaway)"
)
_BACKGROUND_TASKS: set[asyncio.Future[Any]] = set()

T = TypeVar("T")
_Metadata = list[tuple[str, str]]


class Inference(NamedTuple):
    """A request that has passed the checks."""

    message: bytes
    queue: ModelQueue
    lane: int
    record: Record


class Relay:
    """Checks each gRPC request, queues it, and passes it to Triton. Its methods raise `Refusal`.

    It holds the one channel to Triton. `GrpcPort` calls it for unary calls, and `Stream` for each
    message of a stream.
    """

    def __init__(self, front: Front) -> None:
        self._front, self.recording = front, front.recording
        self._channel: Any = None
        self._opened_for = -1

    async def infer_once(self, call: Call) -> bytes:
        record = call.new_record()
        with self.recording(record, only_refusals=True):
            message = await _only_message(call)
        return await uncancelled(self.infer(call, self.checked(message, record)))

    async def forward(self, path: str, call: Call) -> bytes:
        """Passes on a call that is not an inference."""
        self.check_small(message := await _only_message(call))
        with call.holding(Ticket()) as ticket:
            send = partial(self._unary, path, message, [])
            return await self._front.others.run(ticket, message, QUICK, send)

    async def forward_health(self, path: str, call: Call) -> bytes:
        """Passes on a health check. Only ModelReady's message is read, as the rest need no key."""
        message = await _only_message(call) if path.endswith("/ModelReady") else b""
        self.check_small(message)
        try:
            return await self._unary(path, message, [])
        except LostError:
            raise Refusal(503, "Triton is starting.") from None

    def check_small(self, message: bytes) -> None:
        """Checks the size of a message that is not an inference."""
        if len(message) > (limit := self._front.others.route.max_request_bytes):
            raise too_large(limit)

    def checked(self, message: bytes, record: Record) -> Inference:
        with self.recording(record, only_refusals=True):
            record.ticket.arrived, record.size = time.monotonic(), len(message)
            request = GrpcRequest(message)
            record.model, record.id = request.model, request.id
            record.queue = queue = self._front.queue_for(record.model)
            record.image = request.check(queue.route)
        return Inference(message, queue, lane_for(record.image, queue.route), record)

    async def infer(self, call: Call, inference: Inference) -> bytes:
        """Queues an inference and returns Triton's reply.

        Do not cancel it, because a request that Triton has must keep its place in the queue.
        """
        message, queue, lane, record = inference
        with self.recording(record), call.holding(record.ticket) as ticket:
            is_timed = queue.route.kind == "detector"
            metadata = [(ARRIVED_PARAMETER, str(ticket.arrived))] if is_timed else []
            send = partial(self._unary, INFER, message, metadata)
            return await queue.run(ticket, message, lane, send)

    def triton(self) -> Any:
        """The channel. A restart gets a new one, as a failed channel waits to reconnect."""
        state = self._front.state
        if not state.triton_is_up:
            raise LostError
        if self._opened_for != state.deaths:
            authority = self._front.settings.triton_grpc.authority
            self._channel = grpc.aio.insecure_channel(authority, _CHANNEL)
            self._opened_for = state.deaths
        return self._channel

    async def _unary(self, path: str, message: bytes, metadata: _Metadata) -> bytes:
        with tritons_errors():
            call = self.triton().unary_unary(path)(message, metadata=metadata)
            return bytes(await uncancelled(call))


def uncancelled(work: Awaitable[T]) -> Awaitable[T]:
    """Shields work from being cancelled. Cancelling a call to Triton can crash it."""
    return asyncio.shield(in_background(work))


def in_background(work: Awaitable[T]) -> asyncio.Future[T]:
    """Starts work that runs to its end, also if nothing awaits it."""
    task = asyncio.ensure_future(work)
    _BACKGROUND_TASKS.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Future[Any]) -> None:
    _BACKGROUND_TASKS.remove(task)
    if not task.cancelled():
        task.exception()  # asyncio would log one that is never retrieved


@contextmanager
def tritons_errors() -> Iterator[None]:
    """Turns gRPC's errors into those that the queue retries, or else into a `GrpcError`."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        message = error.details() or ""
        if error.code() == grpc.StatusCode.UNAVAILABLE and _NO_CONNECTION.search(message):
            raise LostError from error
        raise_if_retryable(message)
        raise GrpcError(error.code(), message) from None


async def _only_message(call: Call) -> bytes:
    if (message := await call.read()) is None:
        raise Refusal(400, "No message came: there was none, it was too large, or the client left.")
    return message
