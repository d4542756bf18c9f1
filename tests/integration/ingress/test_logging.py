"""What an operator learns of requests that are refused, fail or are slow."""

import json
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import sender, wait_for
from tritonclient.grpc import service_pb2

import boxcar
from boxcar.client import wire
from boxcar.client.wire.grpc import GrpcConnection, grpc_request

from tests.support.in_process import run
from tests.support.scenes import IMAGE

pytestmark = pytest.mark.usefixtures("triton")
KEY = ("Authorization", "Bearer s3cret")


def send(address, image, request_id, headers=(KEY, ("X-Forwarded-For", "192.0.2.7"))):
    address = replace(address, headers=headers)
    if not address.grpc:
        with closing(wire.HttpConnection(address)) as line:
            line.send(wire.image_request(address, "detect", image, None, request_id))
        return
    message = grpc_request("detect", [wire.RawTensor.of_bytes("image", image)])
    message += service_pb2.ModelInferRequest(id=request_id).SerializeToString()
    with closing(GrpcConnection(address)) as line, suppress(boxcar.BoxcarError):
        line.send(message)


def lines_of(served, **fields):
    lines = map(json.loads, served.log.splitlines())
    return [line for line in lines if "protocol" in line and fields.items() <= line.items()]


def line_of(served, **fields):
    wait_for(lambda: lines_of(served, **fields), 20)
    (line,) = lines_of(served, **fields)
    return line


@pytest.mark.thorough
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_each_kind_of_trouble_is_logged_with_its_details(protocol, tiny_repository, faults):
    flags = ("--log-format=json", "--log-slower-than=2", "--inference-key=s3cret")
    with Served("--repository", tiny_repository, *flags) as served:
        address = served.both[protocol == "grpc"]
        send(address, IMAGE, "fine")
        send(address, IMAGE[:200], "cut\nshort")
        send(address, IMAGE, "no key", ())
        faults.add("detect_preprocess", "execute", "fail", marker="fails")
        send(address, IMAGE + b"fails", "failing")
        faults.clear()
        faults.add("detect_postprocess", "execute", 2.1)
        send(address, IMAGE, "slow")
        faults.clear()

        refused = line_of(served, request_id="cut\nshort")
        assert "was refused" in refused["message"] and "\n" not in refused["message"]
        assert (refused["status"], refused["protocol"]) == (400, protocol)
        assert (refused["client"], refused["forwarded_for"]) == ("127.0.0.1", "192.0.2.7")
        assert "valid key" in line_of(served, status=401)["error"]
        failed = line_of(served, request_id="failing")
        assert "failed" in failed["message"] and "a fault for a test" in failed["error"]
        slow = line_of(served, request_id="slow")
        assert "was slow" in slow["message"] and slow["model"] == "detect"
        assert slow["image"] == "256x256" and slow["bytes"] > len(IMAGE)
        assert slow["ms"] > slow["postprocess_queue_ms"] > 2000 > slow["preprocess_ms"] > 0
        assert not lines_of(served, request_id="fine") and "s3cret" not in served.log


@pytest.mark.thorough
def test_a_flood_of_refusals_is_logged_at_a_bounded_rate(tiny_repository):
    with Served("--repository", tiny_repository, "--log-format=json") as served:

        def is_accounted_for():
            send(served.address, b"no image", "bad")
            lines = lines_of(served)
            return sum(1 + each.get("lines_skipped", 0) for each in lines) >= 500

        with sender(served.address, "detect", b"no image") as send_it:
            assert {send_it().status for _ in range(500)} == {400}
        wait_for(is_accounted_for)
        assert len(lines_of(served)) < 100


def test_status_gives_recent_percentiles(tiny_repository, faults):
    with Served("--repository", tiny_repository, "--ingress-processes=2") as served:

        def recent():
            models = json.loads(run("status", "--url", served.url, "--json").stdout)["models"]
            return next(each["recent"] for each in models if each["name"] == "detect") or {}

        assert recent() == {}
        for number in range(20):
            if number == 18:
                faults.add("detect_preprocess", "execute", 1.5)
            send(served.both[number % 2], IMAGE, "")
        send(served.address, b"no image", "")
        wait_for(lambda: recent().get("requests") == 20)
        assert 0 < recent()["p50_ms"] < 1500 < recent()["p95_ms"] <= recent()["p99_ms"]
        assert "p99 ms" in run("status", "--url", served.url).stdout
