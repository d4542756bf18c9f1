"""OpenTelemetry's spans, for the ingress and the gateway. Its own variables turn them on.

Triton's tracing is not used: it crashes when it samples, or when its collector does not answer.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from boxcar.core.errors import UsageError, quoted

_EXPORTERS_BY_PROTOCOL = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_GRPC_PORT = ":4317"
_FLUSH_MILLISECONDS = 2000


def trace_headers_in(headers: Mapping[str, str]) -> dict[str, str]:
    """A caller's trace, to pass on to a server that may trace by itself."""
    given = ((name, headers.get(name, "")) for name in ("traceparent", "tracestate"))
    return {name: value for name, value in given if re.fullmatch("[ -~]{1,512}", value)}


def exporters_asked_for() -> list[EntryPoint]:
    """The exporters that the environment names. Raises `UsageError` for one that is missing."""
    endpoint = _otlp("ENDPOINT")
    names = os.environ.get("OTEL_TRACES_EXPORTER", "").strip() or ("otlp" if endpoint else "none")
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or names == "none":
        return []
    usual = "grpc" if endpoint.rstrip("/").endswith(_GRPC_PORT) else "http/protobuf"
    if (protocol := _otlp("PROTOCOL") or usual) not in _EXPORTERS_BY_PROTOCOL:
        raise UsageError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {quoted(protocol)}."
        )
    _installed("OTEL_PROPAGATORS", os.environ.get("OTEL_PROPAGATORS", ""), "propagator")
    names = re.sub(r"\botlp\b", _EXPORTERS_BY_PROTOCOL[protocol], names)
    return _installed("OTEL_TRACES_EXPORTER", names, "traces_exporter")


def _installed(variable: str, names: str, kind: str) -> list[EntryPoint]:
    known = {each.name: each for each in entry_points(group=f"opentelemetry_{kind}")}
    try:
        return [known[name] for name in re.findall(r"[^\s,]+", names) if name != "none"]
    except KeyError as error:
        raise UsageError(
            f"{variable} names {error}, which is not installed. Install its package, or name one "
            f"of {', '.join(sorted(known))}."
        ) from None


def _otlp(name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(each, "").strip() for each in variables)), "")


@contextmanager
def tracer_if_asked_for() -> Iterator[Tracer | None]:
    """Yields a tracer, and sends its last spans at the end. With none, nothing is even imported."""
    if not (exporters := exporters_asked_for()):
        yield None
        return
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    given = OTELResourceDetector().detect().attributes
    provider = TracerProvider(resource=Resource.create({"service.name": "boxcar", **given}))
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter.load()()))
    try:
        yield Tracer(provider.get_tracer("boxcar"))
    finally:
        provider.force_flush(_FLUSH_MILLISECONDS)


class Tracer:
    """Makes spans from readings of the monotonic clock."""

    def __init__(self, tracer: Any) -> None:
        from opentelemetry import propagate, trace

        self._tracer, self._trace, self._propagate = tracer, trace, propagate

    def start(self, name: str, headers: Mapping[str, str], started: float) -> Any:
        """A server's span for a request, under its caller's if the headers name one."""
        parent, kind = self._propagate.extract(headers), self._trace.SpanKind.SERVER
        return self._tracer.start_span(name, parent, kind, start_time=_unix_nanoseconds(started))

    def headers_under(self, span: Any) -> dict[str, str]:
        """The headers that put another server's spans under this one."""
        headers: dict[str, str] = {}
        self._propagate.inject(headers, self._trace.set_span_in_context(span))
        return headers

    def add_parts(self, span: Any, started: float, parts: Iterable[tuple[str, float]]) -> None:
        """Adds a span for each name and its seconds, one after another."""
        parent, at = self._trace.set_span_in_context(span), _unix_nanoseconds(started)
        for name, seconds in parts:
            part = self._tracer.start_span(name, parent, start_time=at)
            part.end(at := at + int(seconds * 1e9))

    def end(self, span: Any, attributes: Mapping[str, object], failure: str | None) -> None:
        span.set_attributes(attributes)
        if failure is not None:
            span.set_status(self._trace.StatusCode.ERROR, failure)
        span.end()


def _unix_nanoseconds(monotonic: float) -> int:
    return time.time_ns() - int((time.monotonic() - monotonic) * 1e9)
