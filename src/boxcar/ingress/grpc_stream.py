"""A stream of inferences over gRPC."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator

import grpc
from tritonclient.grpc import service_pb2

from boxcar.ingress.grpc_call import Call, GrpcError
from boxcar.ingress.grpc_relay import (
    STREAM,
    Inference,
    Relay,
    in_background,
    tritons_errors,
    uncancelled,
)
from boxcar.ingress.lanes import QUICK
from boxcar.ingress.queue import ModelQueue
from boxcar.ingress.records import Record
from boxcar.ingress.refusal import Refusal

_MAX_UNANSWERED = 64  # requests of one stream. Its further messages wait unread
_LAST_REPLIES_SECONDS = 5  # for a stream whose client has left to end by itself
_FINAL = "triton_final_response"  # the parameter that marks a request's last reply

_Inbox = asyncio.Queue[bytes | None]


class Stream:
    """One client's ModelStreamInfer call.

    A detector's messages are queued one by one as unary calls, and answered in order. A user's own
    model may keep state or answer many times, so it gets a stream to Triton.
    """

    def __init__(self, call: Call, relay: Relay) -> None:
        self._call, self._relay = call, relay
        self._ends_at_error = call.metadata.get("triton_grpc_error") == "true"
        self._error: Refusal | None = None
        self._unanswered: deque[asyncio.Future[None]] = deque()
        self._own: dict[ModelQueue, tuple[_Inbox, asyncio.Future[None]]] = {}

    async def run(self) -> None:
        """Answers what it has read, also when the server stops its reading."""
        stopped = None
        try:
            try:
                while (message := await self._call.read()) is not None:
                    await self._take(message)
            except Refusal as error:
                stopped = error
            if self._error is None:
                for own in self._own.values():
                    await _enqueue(None, *own)
                for answering in (*self._unanswered, *(task for _, task in self._own.values())):
                    await asyncio.shield(answering)
            await self._call.flush()
        finally:
            for _, relaying in self._own.values():
                relaying.cancel()
        if failure := self._error or stopped:
            raise failure

    async def _take(self, message: bytes) -> None:
        inference: Inference | Refusal
        record = self._call.new_record()
        try:
            inference = self._relay.checked(message, record)
        except Refusal as refusal:
            inference, max_in_flight = refusal, _MAX_UNANSWERED
        else:
            queue = inference.queue
            if queue.route.kind == "own":
                if queue not in self._own:
                    inbox = _Inbox(1)
                    relaying = self._relay_own(queue, record, inbox)
                    self._own[queue] = inbox, in_background(relaying)
                await _enqueue(message, *self._own[queue])
                return
            max_in_flight = _max_in_flight(queue, len(message))
        unanswered = self._unanswered
        while unanswered and (len(unanswered) >= max_in_flight or unanswered[0].done()):
            await asyncio.shield(unanswered.popleft())
        earlier = unanswered[-1] if unanswered else None
        unanswered.append(in_background(self._answer(record, inference, earlier)))

    async def _answer(
        self, record: Record, inference: Inference | Refusal, earlier: asyncio.Future[None] | None
    ) -> None:
        reply, failure = service_pb2.ModelStreamInferResponse(), None
        try:
            if isinstance(inference, Refusal):
                raise inference
            reply.infer_response.ParseFromString(await self._relay.infer(self._call, inference))
        except Refusal as error:
            failure, reply.error_message = error, str(error)
            reply.infer_response.id = str(record.id or "")
        reply.infer_response.parameters[_FINAL].bool_param = True
        if earlier:
            await earlier
        self._send(reply.SerializeToString(), failure)

    async def _relay_own(self, queue: ModelQueue, record: Record, inbox: _Inbox) -> None:
        async def messages() -> AsyncIterator[bytes]:
            while (message := await inbox.get()) is not None:
                yield message

        async def pass_back(replies: AsyncIterator[bytes]) -> None:
            async for reply in replies:
                text = self._ends_at_error and _error_in(reply)
                self._send(reply, GrpcError(grpc.StatusCode.INTERNAL, text) if text else None)

        async def send() -> None:
            with tritons_errors():
                method = self._relay.triton().stream_stream(STREAM)
                replies = method(messages())
                try:
                    await uncancelled(pass_back(replies))
                except asyncio.CancelledError:
                    while inbox.full():
                        inbox.get_nowait()
                    inbox.put_nowait(None)
                    asyncio.get_running_loop().call_later(_LAST_REPLIES_SECONDS, replies.cancel)
                    raise

        try:
            with self._relay.recording(record), self._call.holding(record.ticket) as ticket:
                ticket.may_repeat, ticket.is_stream = False, True
                await queue.run(ticket, b"", QUICK, send)
        except Refusal as error:
            self._fail(error)

    def _send(self, reply: bytes, failure: Refusal | None) -> None:
        """A request's failure ends the stream only if the client asked for that."""
        if failure and self._ends_at_error:
            self._fail(failure)
        elif self._error is None:
            self._call.write(reply)

    def _fail(self, error: Refusal) -> None:
        self._error = self._error or error
        self._call.stop_reading(error)


def _max_in_flight(queue: ModelQueue, message_bytes: int) -> int:
    """How many such requests a stream may have at once, so that it alone never fills the queue."""
    by_bytes = queue.route.max_queue_bytes // (2 * message_bytes)
    return max(1, min(_MAX_UNANSWERED, queue.route.max_queue // 2, by_bytes))


def _error_in(reply: bytes) -> str:
    return str(service_pb2.ModelStreamInferResponse.FromString(reply).error_message)


async def _enqueue(message: bytes | None, inbox: _Inbox, reader: asyncio.Future[None]) -> None:
    """Puts a message in the inbox when there is room, unless its reader ends first."""
    putting = asyncio.create_task(inbox.put(message))
    try:
        await asyncio.wait([putting, reader], return_when=asyncio.FIRST_COMPLETED)
    finally:
        putting.cancel()
