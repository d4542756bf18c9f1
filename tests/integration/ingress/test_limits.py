"""Requests that would crash Triton, or cost it much, never reach it."""

import gzip
import http.client
import json
import socket
from contextlib import closing
from itertools import islice

import grpc
import pytest
from benchmarks.fixtures.fuzz_requests import cases
from benchmarks.fixtures.harness import Served, alive, peak_mib
from benchmarks.fixtures.own_models import write_scale
from benchmarks.reliability.fuzz_ports import Fuzzer
from tritonclient.grpc import service_pb2

from boxcar.client import wire
from boxcar.client.transport import GRPC_CHANNEL
from boxcar.client.wire.grpc import grpc_request

from tests.support.scenes import IMAGE

MIB = 2**20
INFER, LONG = "/v2/models/detect/infer", b"\r\nContent-Length: 314572800"
RAW = {"Inference-Header-Content-Length": "0"}


@pytest.fixture(autouse=True)
def nothing_dies(with_own_models):
    processes = alive(with_own_models.descendants())
    yield
    assert alive(processes) == processes


def post(served, body, headers=None, model="detect"):
    with closing(http.client.HTTPConnection(served.address.host, served.address.port)) as line:
        line.request("POST", f"/v2/models/{model}/infer", body, headers or {})
        reply = line.getresponse()
        return reply.status, reply.read().decode(errors="replace")


def call(served, message, **options):
    with grpc.insecure_channel(served.grpc_address.authority, GRPC_CHANNEL) as channel:
        with pytest.raises(grpc.RpcError) as raised:
            channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(message, **options)
        return raised.value.code().name, raised.value.details()


def triton_peak_mib(served):
    return peak_mib([served.process_of("tritonserver")])


def image_message(size):
    content = size.to_bytes(4, "little") + bytes(size)
    return grpc_request("detect", [wire.RawTensor("image", "BYTES", [1], content)])


@pytest.mark.parametrize("model", ["detect", "blank", "scale"])
def test_a_shape_that_the_body_cannot_fill(model, with_own_models):
    tensor = {"name": "image", "datatype": "FP32", "shape": [281474976710656], "data": [1]}
    status, said = post(with_own_models, json.dumps({"inputs": [tensor]}), model=model)
    assert status == 400 and "more elements than the request holds" in said
    message = grpc_request(model, [wire.RawTensor("image", "FP32", [2**48], bytes(4))])
    assert call(with_own_models, message) == ("INVALID_ARGUMENT", json.loads(said)["error"])


def test_deep_nesting(with_own_models):
    status, said = post(with_own_models, b"[" * 10_000_000)
    assert status == 400 and "more than 32 levels" in said


def test_a_large_body_is_refused_by_its_headers(with_own_models):
    address = with_own_models.address
    with socket.create_connection((address.host, address.port), 20) as line:
        line.sendall(
            wire.http_request(address, INFER, b"", RAW).replace(b"\r\nContent-Length: 0", LONG)
        )
        said = line.recv(9999)
    assert said.startswith(b"HTTP/1.1 413") and b"the limit is 96.1 MiB" in said


@pytest.mark.parametrize(
    "headers", [{"Content-Length": str(300 * MIB)}, {}], ids=["content-length", "chunks"]
)
def test_a_client_that_sends_300_mib_anyway_gets_its_answer(headers, with_own_models):
    before = triton_peak_mib(with_own_models)
    status, said = post(with_own_models, (bytes(MIB) for _ in range(300)), RAW | headers)
    assert status == 413 and "96.1 MiB" in said
    assert triton_peak_mib(with_own_models) < before + 20


def test_a_body_that_expands_past_the_limit(with_own_models):
    bomb = gzip.compress(bytes(400 * MIB), 1)
    status, said = post(with_own_models, bomb, RAW | {"Content-Encoding": "gzip"})
    assert status == 413 and "Decompressed" in said


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_large_grpc_message(compression, with_own_models):
    before = triton_peak_mib(with_own_models)
    code, said = call(with_own_models, image_message(300 * MIB), compression=compression)
    assert code == "RESOURCE_EXHAUSTED" and "larger than max" in said
    assert triton_peak_mib(with_own_models) < before + 20


def test_an_own_model_has_the_limit_of_its_flag(with_own_models):
    status, said = post(with_own_models, bytes(9 * MIB), RAW, "scale")
    assert status == 413 and "8 MiB" in said


def test_text_cannot_be_asked_for_as_a_classification(with_own_models):
    output = {"name": "OUTPUT", "parameters": {"classification": 1}}
    tensor = {"name": "INPUT", "datatype": "BYTES", "shape": [1]}
    body = json.dumps({"inputs": [tensor | {"data": ["a"]}], "outputs": [output]})
    assert post(with_own_models, body, model="blank")[0] == 400
    message = service_pb2.ModelInferRequest(
        model_name="blank",
        inputs=[tensor | {"contents": {"bytes_contents": [b"a"]}}],
        outputs=[output | {"parameters": {"classification": {"int64_param": 1}}}],
    )
    assert call(with_own_models, message.SerializeToString())[0] == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Accept-Encoding": "gzip;q=1e999"}, 200),
        ({"Inference-Header-Content-Length": "9" * 20}, 400),
        ({"Inference-Header-Content-Length": "999999"}, 400),
        ({"Boxcar-Classes": "red," * 2500}, 431),
        ({"Cookie": "a" * 70_000}, 431),
        ({"Content-Encoding": "br"}, 415),
    ],
)
def test_odd_headers(headers, status, with_own_models):
    assert post(with_own_models, IMAGE, RAW | headers)[0] == status


def test_a_step_cannot_be_called(with_own_models):
    status, said = post(with_own_models, IMAGE, RAW, "detect_preprocess")
    assert status == 404 and "private step" in said


@pytest.mark.thorough
def test_a_short_fuzz(own_repository):
    write_scale(own_repository)
    with Served("--repository", own_repository) as served:
        fuzzer = Fuzzer(served, IMAGE)
        assert list(fuzzer.faults(islice(cases(IMAGE, seed=0), 8000))) == []
    assert {"http 200", "http 400", "http 413", "grpc OK", "left"} <= fuzzer.outcomes.keys()
