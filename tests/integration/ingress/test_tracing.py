"""OpenTelemetry's spans, as real collectors get them."""

import json
import os
import pty
import secrets
import struct
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from fcntl import ioctl

import pytest
from benchmarks.fixtures.harness import Served, free_address
from benchmarks.fixtures.traffic import Traffic, sender, wait_for

from boxcar.client import control
from boxcar.core.errors import BoxcarError
from boxcar.core.timing import Timing

from tests.support.gateways import serving, wait_for_more
from tests.support.in_process import error_line, run
from tests.support.scenes import IMAGE

pytestmark = pytest.mark.usefixtures("triton")
STEPS = list(Timing._fields[:-1])
CALLER = "c" * 16


def with_variables(**variables):
    return os.environ | {"OTEL_BSP_SCHEDULE_DELAY": "100"} | variables


@contextmanager
def running(command, address, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            wait_for(lambda: control.port_answers(address))
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def jaeger(program):
    """The address that takes spans, in Zipkin's form, and the one that answers queries."""
    intake, query = free_address(), free_address()
    ports = {"collector.zipkin.host-port": intake, "query.http-server.host-port": query}
    unused = ["admin.http.host-port", "http-server.host-port", "query.grpc-server.host-port"]
    unused += [f"collector.{kind}-server.host-port" for kind in ("grpc", "http")]
    kinds = ("jaeger-binary", "jaeger-compact", "zipkin-compact")
    unused += [f"processor.{kind}.server-host-port" for kind in kinds]
    ports |= {flag: free_address() for flag in unused}
    flags = [f"--{flag}={address.authority}" for flag, address in ports.items()]
    environment = os.environ | {"JAEGER_DISABLED": "true"}  # it would trace itself
    command = [program("jaeger-all-in-one"), *flags]
    with running(command, query, stderr=subprocess.DEVNULL, env=environment):
        yield intake, query


@pytest.fixture(scope="module")
def traced(triton, jaeger, tiny_repository, video, tmp_path_factory):
    variables = with_variables(
        OTEL_TRACES_EXPORTER="zipkin_json",
        OTEL_EXPORTER_ZIPKIN_ENDPOINT=f"{jaeger[0]}/api/v2/spans",
        OTEL_SERVICE_NAME="gate-cameras",
    )
    streams = [{"id": "clip", "source": str(video), "max_fps": 2}]
    with serving(tiny_repository, tmp_path_factory.mktemp("s"), streams, env=variables) as gateway:
        yield gateway


def call(gateway, port, image=IMAGE, sampled="01"):
    """Returns the trace's id."""
    trace = secrets.token_hex(16)
    headers = (("traceparent", f"00-{trace}-{CALLER}-{sampled}"),)
    if port == "gateway":
        gateway.call("POST", "/detect", image, dict(headers))
    else:
        address = replace(gateway.served.both[port == "grpc"], headers=headers)
        with sender(address, "detect", image) as send:
            send()
    return trace


def spans_of(jaeger, trace):
    with suppress(BoxcarError):
        return control.call(jaeger[1], f"/api/traces/{trace}")["data"][0]["spans"]
    return []


def children(spans, parent):
    own = [each for each in spans if each["references"][0]["spanID"] == parent]
    return sorted(own, key=lambda each: each["startTime"])


@pytest.mark.parametrize("port", ["http", "grpc", "gateway"])
def test_a_callers_trace_gets_a_span_for_each_step(port, traced, jaeger):
    trace = call(traced, port)
    wait_for(lambda: len(spans_of(jaeger, trace)) == len(STEPS) + 1 + (port == "gateway"))
    spans = spans_of(jaeger, trace)
    (top,) = children(spans, CALLER)
    if port == "gateway":
        assert top["operationName"] == "POST /detect"
        (top,) = children(spans, top["spanID"])
    steps = children(spans, top["spanID"])
    assert [each["operationName"] for each in (top, *steps)] == ["infer detect", *STEPS]
    assert top["startTime"] <= steps[0]["startTime"] + 1000
    assert 0 < sum(each["duration"] for each in steps) <= top["duration"]
    assert {"key": "boxcar.image", "type": "string", "value": "256x256"} in top["tags"]


def test_a_refusal_is_traced_but_not_a_camera_or_an_unsampled_caller(traced, jaeger):
    def traces():
        found = control.call(jaeger[1], "/api/traces?service=gate-cameras&limit=999")["data"]
        return {each["traceID"].zfill(32) for each in found}

    def trace_one():
        trace = call(traced, "http", b"no image")
        wait_for(lambda: "not an image" in json.dumps(spans_of(jaeger, trace)))
        return trace

    trace_one()
    before = traces()
    for port in ("http", "grpc", "gateway"):
        call(traced, port, sampled="00")
    wait_for_more(traced, "clip")
    assert {trace_one()} == traces() - before


@pytest.mark.thorough
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_otlp_reaches_opentelemetrys_collector(protocol, program, tiny_repository):
    """otel-tui is that collector, with a terminal for its output."""
    ports = {"http/protobuf": free_address(), "grpc": free_address()}
    command = [program("otel-tui"), "--host=127.0.0.1", "--disable-internal-metrics"]
    command += [f"--{name[:4]}={address.port}" for name, address in ports.items()]
    ours, theirs = pty.openpty()
    ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 250, 0, 0))
    screen = bytearray()

    def watch():
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while shown := terminal.read(9999):
                screen.extend(shown)

    threading.Thread(target=watch, daemon=True).start()
    terminal = {"stdin": theirs, "stdout": theirs, "env": os.environ | {"TERM": "xterm"}}
    variables = with_variables(
        OTEL_EXPORTER_OTLP_ENDPOINT=str(ports[protocol]), OTEL_EXPORTER_OTLP_PROTOCOL=protocol
    )
    with (
        running([program("setsid"), "--ctty", *command], ports[protocol], **terminal),
        Served("--repository", tiny_repository, env=variables) as served,
    ):
        os.close(theirs)
        Traffic(served.address, IMAGE).one()
        wait_for(lambda: b"boxcar" in screen and b"infer" in screen, 30)


@pytest.mark.thorough
def test_a_collector_that_is_away_fails_no_request_and_holds_up_no_stop(tiny_repository):
    variables = with_variables(OTEL_EXPORTER_OTLP_ENDPOINT=str(free_address()))
    with Served("--repository", tiny_repository, env=variables) as served:
        with Traffic(served.both, IMAGE) as traffic:
            traffic.wait_for_more(200)
        assert traffic.failures == [] and served.stop() == 0
        assert "Traceback" not in served.log


def test_without_the_variables_the_library_is_not_even_imported():
    script = """if True:
        import sys, boxcar.gateway.__main__, boxcar.ingress.__main__
        with boxcar.ingress.tracing.tracer_if_asked_for() as tracer:
            print(tracer, "opentelemetry.sdk" in sys.modules)
    """
    for variables in ({}, {"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": "True"}):
        printed = subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | variables
        )
        assert printed.split() == [b"None", b"False"]


@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("OTEL_TRACES_EXPORTER", "not installed"),
        ("OTEL_PROPAGATORS", "tracecontext"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "or grpc"),
    ],
)
def test_a_variable_that_cannot_be_followed_is_refused(variable, said, tiny_repository):
    variables = with_variables(OTEL_TRACES_EXPORTER="otlp") | {variable: "carrier-pigeon"}
    done = run("serve", "--repository", tiny_repository, env=variables)
    assert said in error_line(done, 2)
