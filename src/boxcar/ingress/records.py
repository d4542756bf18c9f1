"""What is kept of each inference: its counts, its time, its spans, and perhaps a log line."""

from __future__ import annotations

import asyncio
import gc
import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from boxcar.core.timing_file import read_timing
from boxcar.ingress.checks import Bytes
from boxcar.ingress.lanes import size_of
from boxcar.ingress.messages import Settings
from boxcar.ingress.queue import ModelQueue, Ticket
from boxcar.ingress.refusal import Refusal
from boxcar.ingress.tracing import Tracer

log = logging.getLogger("boxcar")

_MAX_BURST, _SECONDS_PER_LINE = 10, 1  # for each of the three kinds of line
_MAX_TEXT = 300
_OVERLOADED = 503
_MAX_GARBAGE_BYTES = 32 * 2**20


@dataclass(eq=False)
class Record:
    """One request. Its port fills this in as it learns more."""

    protocol: str
    client: str
    headers: Mapping[str, str]
    ticket: Ticket
    started: float = field(default_factory=time.monotonic)
    model: str = ""
    queue: ModelQueue | None = None
    id: object = None
    size: int | None = None
    """The request's bytes."""
    image: Bytes = b""
    status: int = 200
    """HTTP's, also over gRPC."""
    error: str = ""


class Recorder:
    """Counts, logs and traces each finished request. Its log lines are rate-limited."""

    def __init__(self, settings: Settings, tracer: Tracer | None) -> None:
        self._settings, self._tracer = settings, tracer
        self._limits = {kind: _RateLimit() for kind in ("was refused", "failed", "was slow")}
        self._garbage_bytes = 0

    @contextmanager
    def recording(self, record: Record, only_refusals: bool = False) -> Iterator[None]:
        """Records the request when the block ends. With `only_refusals`, only if it raises."""
        try:
            yield
        except Refusal as refusal:
            record.status, record.error = refusal.status, str(refusal)
            if record.queue and refusal.cause:
                record.queue.refusals[refusal.cause] += 1
            self._finish(record)
            self._count_garbage(record.size or 0)
            raise
        if not only_refusals:
            self._finish(record)

    def _count_garbage(self, size: int) -> None:
        """Runs the garbage collector once enough refused bodies have piled up.

        A traceback's reference cycle keeps the body alive, and Python schedules its collections by
        the number of objects, whatever their size.
        """
        self._garbage_bytes += size
        if self._garbage_bytes > _MAX_GARBAGE_BYTES:
            self._garbage_bytes = 0
            asyncio.get_running_loop().call_later(0.01, gc.collect)

    def _finish(self, record: Record) -> None:
        seconds, kind = time.monotonic() - record.ticket.arrived, None
        if record.status >= 400:
            is_refusal = record.status < 500 or record.status == _OVERLOADED
            kind = "was refused" if is_refusal else "failed"
        elif not record.ticket.is_stream:
            if record.queue:
                record.queue.seconds.append(seconds)
            kind = "was slow" if seconds > self._settings.slow_seconds else None
        if kind and (skipped := self._limits[kind].take()) is not None:
            fields = _fields(record) | {"ms": round(seconds * 1e3, 1)}
            fields |= {f"{name}_ms": round(each * 1e3, 1) for name, each in self._parts(record)}
            fields |= {"lines_skipped": skipped} if skipped else {}
            pairs = (f"{name}={json.dumps(v, ensure_ascii=False)}" for name, v in fields.items())
            log.warning("a request %s: %s", kind, " ".join(pairs), extra={"fields": fields})
        if self._tracer:
            self._trace(self._tracer, record)

    def _parts(self, record: Record) -> list[tuple[str, float]]:
        """The time in each step. If the steps recorded none, the time before and in Triton."""
        ticket, now, path = record.ticket, time.monotonic(), self._settings.timing_file
        if path and (timing := read_timing(path, ticket.arrived)):
            return list(timing.named())
        if ticket.sent_at > now:
            return []
        return [("queue", ticket.sent_at - ticket.arrived), ("triton", now - ticket.sent_at)]

    def _trace(self, tracer: Tracer, record: Record) -> None:
        name = f"infer {record.model}" if record.queue else "infer"  # clients cannot make up names
        span = tracer.start(name, record.headers, record.started)
        if span.is_recording():
            tracer.add_parts(span, record.ticket.arrived, self._parts(record))
            attributes = {f"boxcar.{name}": value for name, value in _fields(record).items()}
            tracer.end(span, attributes, record.error if record.status >= 500 else None)


def _fields(record: Record) -> dict[str, object]:
    width, height = size_of(record.image)
    fields = {
        "model": record.model,
        "status": record.status,
        "request_id": record.id or record.headers.get("x-request-id"),
        "client": record.client,
        "forwarded_for": record.headers.get("x-forwarded-for"),
        "protocol": record.protocol,
        "bytes": record.size,
        "image": f"{width}x{height}" if width > 0 else None,
        "error": record.error,
    }
    return {k: v if isinstance(v, int) else _text(v) for k, v in fields.items() if v}


def _text(value: object) -> str:
    return str(value)[:_MAX_TEXT].encode(errors="replace").decode()


class _RateLimit:
    """Lets through a burst of log lines, and then one a second."""

    def __init__(self) -> None:
        self._due, self._skipped = 0.0, 0

    def take(self) -> int | None:
        """None if a line must be skipped. Otherwise, how many were since the last one."""
        now = time.monotonic()
        if self._due - now > (_MAX_BURST - 1) * _SECONDS_PER_LINE:
            self._skipped += 1
            return None
        self._due = max(self._due, now) + _SECONDS_PER_LINE
        skipped, self._skipped = self._skipped, 0
        return skipped
