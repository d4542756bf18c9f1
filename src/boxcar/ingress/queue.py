"""One model's requests: those that wait, and the few that Triton has.

Triton never answers a request that a dead process held, so the queue cancels it and sends it again.
Such a request is a suspect, as it may be what killed the process. It is sent alone, so that it
takes no other with it next time. The requests of a batch that did not fit in Triton's shared memory
are sent alone too.

A suspect that is slow to decode is alone only in its own lane and the slower ones, so that quicker
images are still answered.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from boxcar.core.contract import NO_SHARED_MEMORY
from boxcar.ingress.checks import Bytes
from boxcar.ingress.lanes import GRACE_SECONDS, QUICK
from boxcar.ingress.messages import QueueReport, Route
from boxcar.ingress.refusal import Refusal, overloaded

T = TypeVar("T")

MAX_PAUSE_SECONDS = 60
MAX_DEATHS = 3
# How often a lost request is tried again, and how soon, until the supervisor sees the death too.
_MAX_LOSSES, _RETRY_SECONDS = 30, 0.1
# A dead Triton accepts no connection. So one that drops this many cannot read the request.
_MAX_DROPS = 3
_MAX_SHARE_OF_SLOW_LANES = 0.75  # of the bytes, so that quick images always find room
_MAX_QUICK_ANSWER_SECONDS = 0.3
_MAX_FATAL_BODIES, _MAX_REPORTED_TIMES = 128, 1000
_FATAL = (
    f"A process of the model died {MAX_DEATHS} times while it held this request, so the request "
    "is not sent again."
)
_NO_ROOM = f"{NO_SHARED_MEMORY}. Try again shortly, or give the server a larger /dev/shm."


class LostError(Exception):
    """Triton, or one of the model's processes, is gone."""


class DroppedError(LostError):
    """Triton closed the connection. It has died, or could not read the request."""


class NoRoomError(Exception):
    """The request, or another of its batch, did not fit in Triton's shared memory."""


class _PausedError(Exception):
    """A request was lost while its model is being replaced, so it waits for the new one."""


@dataclass(eq=False)
class Ticket:
    """One request's place in a queue. Its connection calls `leave` when the client has left."""

    arrived: float = field(default_factory=time.monotonic)
    may_repeat: bool = True
    """Whether it may be sent again. It may not once part of its answer has gone out."""
    has_left: bool = False
    turn: asyncio.Future[None] | None = None
    """It is done when the request may go to Triton."""
    sender: asyncio.Task[Any] | None = None
    """The task that awaits Triton's answer, while Triton has the request."""
    is_stream: bool = False
    """Whether it is a stream, which is cancelled when its client leaves. Other requests run on."""
    lane: int = QUICK
    sent_at: float = math.inf
    deaths: int = 0
    found_no_room: bool = False
    is_taken_back: bool = False
    """Whether the queue itself has cancelled `sender`, to send the request again."""

    def leave(self, for_good: bool = True) -> None:
        """Drops the request if it still waits. `for_good` is false if the client can still read."""
        self.has_left = True
        if self.turn and not self.turn.done():
            self.turn.set_exception(_abandoned())
        elif self.sender and for_good and self.is_stream:
            self.sender.cancel()


class ModelQueue:
    """Admits one model's requests, gives each its turn in Triton, and sends lost ones again.

    The HTTP and gRPC handlers call `run` for each request. `Front` passes on the supervisor's
    `Route` with `follow`, which is how the queue learns of pauses and deaths. Each lane has a
    window, which is the number of its requests that Triton may have at once.

        admitted -> waiting in its lane -> sent -> answered
                                           |  ^
                            a process dies v  | alone
                                         suspects

    A request under which a process has died `MAX_DEATHS` times is refused. Its body's hash is
    remembered, so that the same body is refused at once from then on.
    """

    def __init__(self, route: Route) -> None:
        self.route = route
        self.refusals: Counter[str] = Counter()
        self.seconds = deque[float](maxlen=_MAX_REPORTED_TIMES)
        self._waiting = [deque[Ticket]() for _ in route.windows]
        self._suspects: deque[Ticket] = deque()
        self._sent = [set[Ticket]() for _ in route.windows]
        self._alone: set[Ticket] = set()  # the suspects that have been sent
        self._bytes = self._widening = 0
        self._paused_since = time.monotonic()
        self._fatal: deque[tuple[int, int]] = deque(maxlen=_MAX_FATAL_BODIES)

    async def run(
        self, ticket: Ticket, body: Bytes, lane: int, send: Callable[[], Awaitable[T]]
    ) -> T:
        """Calls `send` in the request's turn, and again after a death. Raises `Refusal`."""
        self._admit(body, lane)
        ticket.lane = lane
        self._bytes += len(body)
        try:
            while ticket.deaths < MAX_DEATHS:
                try:
                    await self._wait_for_turn(ticket)
                    return await self._deliver(ticket, send)
                except _PausedError:
                    continue
                except NoRoomError:
                    if ticket.found_no_room or not ticket.may_repeat:
                        raise Refusal(503, _NO_ROOM, "overload") from None
                    ticket.found_no_room = True
                except asyncio.CancelledError:
                    if not ticket.is_taken_back:
                        raise
                    ticket.is_taken_back = False
                    if not ticket.may_repeat:
                        raise _being_repaired() from None
                finally:
                    self._release(ticket)
            self._fatal.append((len(body), hash(bytes(body))))
            for other in self._suspects:  # this request caused the death that they shared
                other.deaths = max(0, other.deaths - 1)
            raise Refusal(500, _FATAL, "fatal")
        finally:
            self._bytes -= len(body)

    def follow(self, route: Route) -> None:
        before, self.route = self.route, route
        if route.copy != before.copy:
            self._fatal.clear()
        if route.paused and not before.paused:
            self._paused_since = time.monotonic()
        if route.deaths > before.deaths:
            self._take_back_sent()
        self._dispatch()

    def time_out(self) -> None:
        """Refuses the waiting requests after too long a pause. Call it about once a second."""
        now = time.monotonic()
        if self.route.paused and now - self._paused_since > MAX_PAUSE_SECONDS:
            self.refuse_waiting(_being_repaired)

    def refuse_waiting(self, refusal: Callable[[], Refusal]) -> None:
        for waiters in (self._suspects, *self._waiting):
            for ticket in waiters:
                if ticket.turn and not ticket.turn.done():
                    ticket.turn.set_exception(refusal())

    def report(self) -> QueueReport:
        sent = (each.sent_at + GRACE_SECONDS[each.lane] for lane in self._sent for each in lane)
        waiting = sum(map(len, (self._suspects, *self._waiting)))
        refusals, self.refusals = self.refusals, Counter()
        seconds = [self.seconds.popleft() for _ in range(len(self.seconds))]
        return QueueReport(waiting, min(sent, default=math.inf), refusals, seconds)

    def _take_back_sent(self) -> None:
        for lane in self._sent:
            for ticket in lane:
                if ticket.sender and not ticket.is_taken_back:
                    ticket.deaths += 1
                    ticket.is_taken_back = True
                    ticket.sender.cancel()

    def _admit(self, body: Bytes, lane: int) -> None:
        route = self.route
        if any(size == len(body) and digest == hash(bytes(body)) for size, digest in self._fatal):
            raise Refusal(500, _FATAL, "fatal")
        if route.paused and time.monotonic() - self._paused_since > MAX_PAUSE_SECONDS:
            raise _being_repaired()
        room = route.max_queue_bytes * (1 if lane == QUICK else _MAX_SHARE_OF_SLOW_LANES)
        is_in_use = self._waiting[lane] or self._sent[lane]  # an empty lane takes any one request
        if len(self._waiting[lane]) >= route.max_queue or (
            is_in_use and self._bytes + len(body) > room
        ):
            raise overloaded()

    async def _wait_for_turn(self, ticket: Ticket) -> None:
        goes_alone = ticket.deaths or ticket.found_no_room
        waiters = self._suspects if goes_alone else self._waiting[ticket.lane]
        ticket.turn = turn = asyncio.get_running_loop().create_future()
        waiters.append(ticket)
        self._dispatch()
        try:
            if ticket.has_left and not turn.done():
                raise _abandoned()
            await turn
        finally:
            if ticket not in self._sent[ticket.lane] and ticket in waiters:
                waiters.remove(ticket)

    async def _deliver(self, ticket: Ticket, send: Callable[[], Awaitable[T]]) -> T:
        ticket.sender, ticket.sent_at = asyncio.current_task(), time.monotonic()
        drops = 0
        for _ in range(_MAX_LOSSES):
            try:
                return await send()
            except LostError as error:
                if isinstance(error, DroppedError):
                    drops += 1
                if drops > _MAX_DROPS:
                    raise Refusal(400, "Triton cannot read this request.") from None
                if not ticket.may_repeat:
                    break
                await asyncio.sleep(_RETRY_SECONDS)
                if self.route.paused:
                    raise _PausedError from None
        raise _being_repaired()

    def _release(self, ticket: Ticket) -> None:
        if ticket.sender and ticket.lane == QUICK:
            self._fit_window(time.monotonic() - ticket.sent_at)
        ticket.sender = None
        self._sent[ticket.lane].discard(ticket)
        self._alone.discard(ticket)
        # Later, so that a request which was taken back is among the suspects by then.
        asyncio.get_running_loop().call_soon(self._dispatch)

    def _fit_window(self, seconds_in_triton: float) -> None:
        """Lets Triton have more requests while it answers quickly, and fewer when it does not.

        Full batches are faster, but a request that Triton has cannot be dropped when its client
        leaves.
        """
        if seconds_in_triton > _MAX_QUICK_ANSWER_SECONDS:
            self._widening = max(0, self._widening - 1)
        elif self._waiting[QUICK]:
            self._widening = min(self.route.max_widening, self._widening + 1)
        elif len(self._sent[QUICK]) == 1:  # the load has ended
            self._widening = 0

    def _dispatch(self) -> None:
        """Gives turns to the suspects that can run alone, and then to the quicker lanes."""
        if self.route.paused:
            return
        while self._suspects:
            suspect = min(self._suspects, key=lambda each: each.lane)
            is_behind = any(each.lane <= suspect.lane for each in self._alone)
            if is_behind or any(self._sent[suspect.lane :]):
                break
            self._suspects.remove(suspect)
            if self._grant(suspect):
                self._alone.add(suspect)
        lanes = (each.lane for each in (*self._suspects, *self._alone))
        for lane in range(min(lanes, default=len(self._sent))):
            waiting, sent = self._waiting[lane], self._sent[lane]
            window = self.route.windows[lane] + (self._widening if lane == QUICK else 0)
            while waiting and len(sent) < window:
                self._grant(waiting.popleft())

    def _grant(self, ticket: Ticket) -> bool:
        if ticket.turn is None or ticket.turn.done():  # it has just left, or been refused
            return False
        ticket.turn.set_result(None)
        self._sent[ticket.lane].add(ticket)
        return True


def _abandoned() -> Refusal:
    return Refusal(503, "The client left while its request waited.", "abandoned")


def _being_repaired() -> Refusal:
    return Refusal(503, "The model is being repaired. Try again shortly.", "reloading")
