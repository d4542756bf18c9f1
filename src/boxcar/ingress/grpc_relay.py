"""Passing a gRPC call's messages to Triton, unparsed, and its replies back."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc

from boxcar.client.transport import GRPC_CHANNEL
from boxcar.core.contract import ARRIVED_PARAMETER
from boxcar.ingress.checks import Bytes, check_grpc, error_in_stream, model_of
from boxcar.ingress.front import Front, lane_for, raise_if_not_its_own
from boxcar.ingress.lanes import QUICK
from boxcar.ingress.queue import LostError, ModelQueue, Ticket
from boxcar.ingress.refusal import Refusal, too_large

_SERVICE = "/inference.GRPCInferenceService/"
_INFER, _STREAM = f"{_SERVICE}ModelInfer", f"{_SERVICE}ModelStreamInfer"
_OPEN = (f"{_SERVICE}ServerLive", f"{_SERVICE}ServerReady", "/grpc.health.v1.Health/Check")
_HEALTH = (*_OPEN, f"{_SERVICE}ModelReady")
_CODES = {400: 3, 401: 16, 404: 5, 408: 4, 413: 8, 415: 12, 500: 13, 503: 14}  # by HTTP's status
_MAX_UNANSWERED = 64  # of one stream. Its further messages wait unread
_LAST_REPLIES_SECONDS = 5  # for a stream whose client has left to end by itself
_PASSED_ON = (b"traceparent", b"tracestate")
_CHANNEL = [*GRPC_CHANNEL, ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
# Triton and users' models answer UNAVAILABLE too, so gRPC's own failures are told by their words.
_NO_CONNECTION = re.compile(
    r"(?i)(failed to connect|socket closed|stream removed|recvmsg|sendmsg|connection reset|"
    r"broken pipe|end of tcp stream|goaway)"
)
_UNDER_WAY: set[asyncio.Future[Any]] = set()

T = TypeVar("T")
_Metadata = list[tuple[str, str]]


class GrpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def of(cls, refusal: Refusal) -> GrpcError:
        return cls(_CODES[refusal.status], str(refusal))


class Call(Protocol):
    tickets: set[Ticket]
    has_ended: bool
    ends_at_error: bool

    async def next_message(self) -> tuple[bool, bytearray] | None: ...

    def send(self, message: Bytes) -> None: ...

    def flush(self) -> None: ...

    def finish(self, error: GrpcError | None) -> None: ...


class _Inference(NamedTuple):
    message: bytes
    queue: ModelQueue
    lane: int


class Relay:
    def __init__(self, front: Front) -> None:
        self.front = front
        self._channel: Any = None
        self._opened_for = -1

    def admit(self, headers: dict[bytes, bytes]) -> int:
        """Checks a call's headers. Returns the most bytes that one of its messages may have."""
        path = _path_of(headers)
        if path not in _OPEN:
            self.front.check_key(headers)
        if headers.get(b"grpc-encoding", b"identity") not in (b"identity", b"gzip", b"deflate"):
            raise Refusal(415, "Messages may be compressed with gzip or deflate.")
        if path in (_INFER, _STREAM):
            return self.front.peers.largest_request
        return self.front.others.route.max_request_bytes

    async def answer(self, call: Call, headers: dict[bytes, bytes]) -> None:
        """Answers one call. Raises `Refusal`, or `GrpcError` with Triton's own status."""
        path, others = _path_of(headers), self.front.others
        metadata = [(k.decode(), v.decode()) for k, v in headers.items() if _is_passed_on(k, v)]
        if path == _STREAM:
            return await self._stream(call, metadata)
        if (message := await self._next(call, self.admit(headers))) is None:
            raise Refusal(400, "The call has no message.")
        if path == _INFER:
            return call.send(await self._infer(call, self._checked(message), metadata))
        send = partial(self._unary, path, message, metadata)
        if path not in _HEALTH:
            with _ticket_of(call, others) as ticket:
                return call.send(await others.run(ticket, message, QUICK, send))
        try:
            return call.send(await send())
        except LostError:
            raise Refusal(503, "Triton is starting.") from None

    async def _next(self, call: Call, limit: int) -> bytes | None:
        if (received := await call.next_message()) is None:
            return None
        is_compressed, message = received
        return await self.front.inflate(message, limit) if is_compressed else bytes(message)

    def _checked(self, message: bytes) -> _Inference:
        queue = self.front.queue_for(model_of(message)[0])
        try:
            if len(message) > queue.route.max_request_bytes:
                raise too_large(queue.route.max_request_bytes)
            return _Inference(
                message, queue, lane_for(check_grpc(message, queue.route), queue.route)
            )
        except Refusal as refusal:
            queue.refusals[refusal.cause] += 1
            raise

    async def _infer(self, call: Call, inference: _Inference, metadata: _Metadata) -> bytes:
        message, queue, lane = inference
        with _ticket_of(call, queue) as ticket:
            if queue.route.kind == "detector":
                metadata = [*metadata, (ARRIVED_PARAMETER, str(ticket.arrived))]
            send = partial(self._unary, _INFER, message, metadata)
            return await queue.run(ticket, message, lane, send)

    async def _unary(self, path: str, message: bytes, metadata: _Metadata) -> bytes:
        with _tritons_errors():
            call = self._triton().unary_unary(path)(message, metadata=metadata)
            return bytes(await _uncancelled(call))

    async def _stream(self, call: Call, metadata: _Metadata) -> None:
        """Answers a stream. A detector's messages are queued one by one, and answered in order.

        A user's own model may keep state or answer many times, so it gets a stream to Triton.
        """
        unanswered: deque[asyncio.Task[None]] = deque()
        own: dict[ModelQueue, tuple[asyncio.Queue[bytes | None], asyncio.Task[None]]] = {}
        try:
            while (message := await self._next(call, self.front.peers.largest_request)) is not None:
                try:
                    inference: _Inference | Refusal = self._checked(message)
                except Refusal as refusal:
                    inference = refusal
                if isinstance(inference, Refusal) or inference.queue.route.kind != "own":
                    earlier = unanswered[-1] if unanswered else None
                    answer = self._answer_after(earlier, call, message, inference, metadata)
                    unanswered.append(asyncio.create_task(answer))
                    while unanswered and (
                        len(unanswered) > _MAX_UNANSWERED or unanswered[0].done()
                    ):
                        await unanswered.popleft()
                    continue
                if (queue := inference.queue) not in own:
                    inbox = asyncio.Queue[bytes | None](1)
                    own[queue] = inbox, asyncio.create_task(self._own(call, queue, inbox, metadata))
                await _hand_over(message, *own[queue])
            for inbox, relaying in own.values():
                await _hand_over(None, inbox, relaying)
            await asyncio.gather(*unanswered, *(relaying for _, relaying in own.values()))
        finally:
            for _, relaying in own.values():
                relaying.cancel()

    async def _answer_after(
        self,
        earlier: asyncio.Task[None] | None,
        call: Call,
        message: bytes,
        inference: _Inference | Refusal,
        metadata: _Metadata,
    ) -> None:
        code = _CODES[500]
        try:
            if isinstance(inference, Refusal):
                raise inference
            reply = _field(2, await self._infer(call, inference, metadata) + _FINAL)
        except (Refusal, GrpcError) as error:
            code = (GrpcError.of(error) if isinstance(error, Refusal) else error).code
            request_id = b""
            with suppress(Refusal):
                request_id = model_of(message)[1].decode(errors="replace").encode()
            reply = _field(1, str(error).encode()) + _field(2, _field(3, request_id) + _FINAL)
        if earlier:
            await earlier
        _send_in_stream(call, reply, code)

    async def _own(
        self, call: Call, queue: ModelQueue, inbox: asyncio.Queue[bytes | None], metadata: _Metadata
    ) -> None:
        async def messages() -> AsyncIterator[bytes]:
            while (message := await inbox.get()) is not None:
                yield message

        async def pass_on(replies: AsyncIterator[bytes]) -> None:
            async for reply in replies:
                _send_in_stream(call, reply, _CODES[500])

        async def relay() -> None:
            with _tritons_errors():
                replies = self._triton().stream_stream(_STREAM)(messages(), metadata=metadata)
                try:
                    await _uncancelled(pass_on(replies))
                except asyncio.CancelledError:
                    while inbox.full():
                        inbox.get_nowait()
                    inbox.put_nowait(None)
                    asyncio.get_running_loop().call_later(_LAST_REPLIES_SECONDS, replies.cancel)
                    raise

        try:
            with _ticket_of(call, queue) as ticket:
                ticket.may_repeat, ticket.is_stream = False, True
                await queue.run(ticket, b"", QUICK, relay)
        except Refusal as refusal:
            call.finish(GrpcError.of(refusal))
        except GrpcError as error:
            call.finish(error)

    def _triton(self) -> Any:
        """The channel to Triton.

        A restart gets a new one, as a failed channel waits to reconnect.
        """
        state = self.front.state
        if not state.triton_is_up:
            raise LostError
        if self._opened_for != state.deaths:
            authority = self.front.settings.triton_grpc.authority
            self._channel = grpc.aio.insecure_channel(authority, _CHANNEL)
            self._opened_for = state.deaths
        return self._channel


def _send_in_stream(call: Call, reply: bytes, code: int) -> None:
    """Sends one reply. A failure ends the stream only if the client asked for that."""
    if call.ends_at_error and (error := error_in_stream(reply)):
        return call.finish(GrpcError(code, error))
    call.send(reply)
    return call.flush()


def _uncancelled(call: Awaitable[T]) -> Awaitable[T]:
    """Shields a call from being cancelled, which can crash Triton."""
    task = asyncio.ensure_future(call)
    _UNDER_WAY.add(task)
    task.add_done_callback(_UNDER_WAY.remove)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # or it is logged
    return asyncio.shield(task)


async def _hand_over(
    message: bytes | None, inbox: asyncio.Queue[bytes | None], reader: asyncio.Task[None]
) -> None:
    """Puts a message in the inbox when there is room, unless its reader ends first."""
    putting = asyncio.create_task(inbox.put(message))
    await asyncio.wait([putting, reader], return_when=asyncio.FIRST_COMPLETED)
    putting.cancel()


@contextmanager
def _ticket_of(call: Call, queue: ModelQueue) -> Iterator[Ticket]:
    ticket = Ticket(has_left=call.has_ended)
    call.tickets.add(ticket)
    try:
        yield ticket
    except Refusal as refusal:
        queue.refusals[refusal.cause] += 1
        raise
    finally:
        call.tickets.remove(ticket)


@contextmanager
def _tritons_errors() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        message = error.details() or ""
        if error.code() == grpc.StatusCode.UNAVAILABLE and _NO_CONNECTION.search(message):
            raise LostError from error
        raise_if_not_its_own(message)
        raise GrpcError(error.code().value[0], message) from None


def _path_of(headers: dict[bytes, bytes]) -> str:
    path = headers.get(b":path", b"").decode("latin-1")
    if not re.fullmatch(r"/[\w.]{1,100}/\w{1,100}", path, re.ASCII):
        raise Refusal(404, "There is no such method.")
    return path


def _is_passed_on(name: bytes, value: bytes) -> bool:
    return name in _PASSED_ON and re.fullmatch(rb"[ -~]{1,512}", value) is not None


def _field(number: int, content: bytes) -> bytes:
    """Encodes one protobuf field. Appending it to a message adds it to that message."""
    size, length = len(content), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2, *length, size]) + content


# The parameter with which Triton marks a request's last reply in a stream.
_FINAL = _field(4, _field(1, b"triton_final_response") + _field(2, b"\x08\x01"))
