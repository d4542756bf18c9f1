"""What the HTTP and the gRPC port share: the key, the routes and their queues."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from boxcar.core.contract import (
    NO_SHARED_MEMORY,
    UNKNOWN_MODEL,
    is_dead_step,
    is_step,
    without_prefixes,
)
from boxcar.core.errors import quoted
from boxcar.ingress.checks import Bytes, inflated
from boxcar.ingress.lanes import QUICK, lane_of
from boxcar.ingress.messages import Report, Route, Settings, State
from boxcar.ingress.peers import Peers
from boxcar.ingress.queue import LostError, ModelQueue, NoRoomError
from boxcar.ingress.records import Recorder
from boxcar.ingress.refusal import Refusal, overloaded
from boxcar.ingress.tracing import Tracer

# The route of requests other than inferences, such as those for a model's config.
_OTHERS = Route(
    "own", max_request_bytes=2**16, max_queue=1024, max_queue_bytes=2**26, windows=(16,)
)
_MAX_INFLATED_IN_LOOP = 2**21
_MAX_INFLATING = 8


class Front:
    """The state that all ports share, in one process of the ingress.

    It holds the settings, the supervisor's latest `State`, a `ModelQueue` for each model, and the
    `Peers`. The supervisor's link calls `follow` and `report` a few times a second. The HTTP and
    gRPC handlers call it to check a key and to find a model's queue.
    """

    def __init__(self, settings: Settings, state: State, tracer: Tracer | None = None) -> None:
        self.settings, self.peers = settings, Peers()
        self.recording = Recorder(settings, tracer).recording
        self.others = ModelQueue(_OTHERS)
        self._queues: dict[str, ModelQueue] = {}
        self._inflater, self._inflating = ThreadPoolExecutor(1), 0
        self.follow(state)

    def follow(self, state: State) -> None:
        """Takes a new state from the supervisor, and adds, updates or removes queues to match."""
        self.state = state
        self.others.follow(_OTHERS._replace(paused=not state.triton_is_up, deaths=state.deaths))
        for name in self._queues.keys() - state.routes.keys():
            self._queues.pop(name).refuse_waiting(partial(_unknown, name))
        for name, route in state.routes.items():
            self._queues.setdefault(name, ModelQueue(route)).follow(route)
        limits = (route.max_request_bytes for route in state.routes.values())
        self.peers.largest_request = max(limits, default=0)

    def time_out(self) -> None:
        self.peers.time_out()
        for queue in (self.others, *self._queues.values()):
            queue.time_out()

    def report(self) -> Report:
        return {name: queue.report() for name, queue in self._queues.items()}

    def queue_for(self, model: str) -> ModelQueue:
        if model not in self._queues:
            raise _unknown(model)
        return self._queues[model]

    def has_key(self, headers: Mapping[str, str]) -> bool:
        if (key := self.settings.key) is None:
            return True
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = [headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""]
        return any(each.isascii() and hmac.compare_digest(each.strip(), key) for each in given)

    async def inflate(self, body: Bytes, limit: int) -> bytes:
        """Decompresses a body. A large one goes to a thread, so that it does not block the loop."""
        try:
            return inflated(body, min(limit, _MAX_INFLATED_IN_LOOP))
        except Refusal as refusal:
            if refusal.status != 413 or limit <= _MAX_INFLATED_IN_LOOP:
                raise
        if self._inflating >= _MAX_INFLATING:
            raise overloaded()
        self._inflating += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._inflater, inflated, body, limit)
        finally:
            self._inflating -= 1


def lane_for(image: Bytes, route: Route) -> int:
    return lane_of(image) if route.kind == "detector" else QUICK


def raise_if_retryable(error: str) -> None:
    """Raises if Triton's error is the server's fault, so that the queue retries the request."""
    if is_dead_step(error):
        raise LostError
    if without_prefixes(error).startswith(NO_SHARED_MEMORY):
        raise NoRoomError


def _unknown(model: str) -> Refusal:
    if is_step(model):
        return Refusal(404, f"{quoted(model)} is a private step. Call its detector instead.")
    return Refusal(404, f"Request for {UNKNOWN_MODEL}: {quoted(model)} is not found")
