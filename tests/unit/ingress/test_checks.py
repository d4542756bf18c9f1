import base64
import gzip
import json
import zlib

import pytest
from PIL import Image
from tritonclient.grpc import service_pb2

from boxcar.ingress import grpc_checks
from boxcar.ingress.checks import check_kserve, inflated, parse_http
from boxcar.ingress.grpc_checks import GrpcRequest
from boxcar.ingress.lanes import HUGE, LARGE, QUICK, lane_of
from boxcar.ingress.messages import Route
from boxcar.ingress.refusal import Refusal

from tests.support.scenes import encoded

DETECTOR = Route("detector", 2**26, 1, 1, (1,))
OWN = DETECTOR._replace(kind="own")


def check_http(body, header_length, route):
    return check_kserve(parse_http(body, header_length, route), route)


def check_grpc(message, route):
    return GrpcRequest(message).check(route)


def body(**changes):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": ["QUJD"]}
    return json.dumps({"inputs": [tensor | changes]}).encode()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"\xff\xd8\xff a raw JPEG", "Inference-Header-Content-Length: 0"),
        (b"[]", "JSON object"),
        (b"{}", "no inputs"),
        (b'{"a":' * 33, "nested more than 32"),
        (b"[" + b"[]," * 30_000, "20,000 arrays"),
        (b"[" + b'"",' * 30_000, "20,000 strings"),
        (b'{"inputs":[],"inputs":[]}', "key twice"),
        (b'{"inputs":[],"x":[' + b"0," * 2**20 + b"0]}", "limit is 1 MiB"),
        (body(name=None), "needs a name"),
        (body(shape=[1.0]), "whole numbers"),
        (body(shape=[-1]), "more elements"),
        (body(shape=[0, 2**40]), "more elements"),
        (body(shape=[1] * 33), "32 axes"),
        (body(datatype="FP32"), "datatype BYTES"),
        (body(parameters={"binary_data_size": 1}), "does not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_json(text, said):
    with pytest.raises(Refusal, match=said):
        check_http(text, None, DETECTOR)


def test_brackets_and_quotes_in_strings_are_text():
    text = json.dumps({"id": '\\"' + "[" * 99 + "\\", **json.loads(body())}, indent=2).encode()
    assert check_http(text, None, DETECTOR) == b"QUJD"


@pytest.mark.parametrize("data_first", [False, True])
def test_an_own_model_takes_many_numbers_and_its_shape_is_still_checked(data_first):
    def checked(shape):
        members = [("name", "x"), ("datatype", "FP32"), ("shape", shape)]
        members.insert(0 if data_first else 3, ("data", [[0.5] * 1000] * 1000))
        return check_http(json.dumps({"inputs": [dict(members)]}).encode(), None, OWN)

    checked([1000, 1000])
    with pytest.raises(Refusal, match="more elements"):
        checked([1000, 10**6])


def test_a_binary_image_must_have_its_length():
    head = body(data=None, parameters={"binary_data_size": 7})
    assert check_http(head + b"\3\0\0\0abc", len(head), DETECTOR) == b"abc"
    with pytest.raises(Refusal, match="4-byte length"):
        check_http(head + b"\xff\xff\xff\xffabc", len(head), DETECTOR)


def test_grpc_is_read_as_protobuf_reads_it():
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1]}
    request = service_pb2.ModelInferRequest(
        model_name="a", id="7", inputs=[tensor | {"contents": {"bytes_contents": [b"abc"]}}]
    )
    twice = request.SerializeToString() + type(request)(model_name="b").SerializeToString()
    parsed = GrpcRequest(twice)
    assert (parsed.model, parsed.id) == (type(request).FromString(twice).model_name, "7")
    assert check_grpc(twice, DETECTOR) == b"abc"
    with pytest.raises(Refusal, match="protobuf"):
        check_grpc(twice[:-1], DETECTOR)


def test_a_message_with_a_damaged_input_still_has_its_model_and_id():
    named = service_pb2.ModelInferRequest(model_name="a", id="7").SerializeToString()
    parsed = GrpcRequest(named + b"\x2a\x01\xff")
    assert (parsed.model, parsed.id) == ("a", "7")
    with pytest.raises(Refusal, match="protobuf"):
        parsed.check(DETECTOR)


@pytest.mark.parametrize("route", [DETECTOR, OWN], ids=["detector", "own"])
@pytest.mark.parametrize("field", [b"\x22\0", b"\x2a\0", b"\x32\0", b"\x3a\0"])
def test_a_message_of_empty_fields_is_refused_before_it_is_parsed(field, route, monkeypatch):
    monkeypatch.setattr(grpc_checks, "_Request", None)
    with pytest.raises(Refusal, match=r"limit is 1 MiB|1,024 inputs"):
        check_grpc(field * 2**20, route)


@pytest.mark.parametrize("raw", [False, True])
def test_large_contents_pass_however_they_are_sent(raw):
    def message(count):
        tensor, content = {"name": "a", "datatype": "BYTES", "shape": [1]}, bytes(2**21)
        if raw:
            contents = [len(content).to_bytes(4, "little") + content] * count
            fields = {"inputs": [tensor] * count, "raw_input_contents": contents}
        else:
            fields = {"inputs": [tensor | {"contents": {"bytes_contents": [content]}}] * count}
        return service_pb2.ModelInferRequest(**fields).SerializeToString()

    assert len(check_grpc(message(1), DETECTOR)) == 2**21
    assert check_grpc(message(3), OWN) == b""


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_inflating(pack):
    plain = bytes(range(256)) * 4000
    assert inflated(pack(plain), len(plain)) == plain
    for packed, limit, said in (
        (pack(plain), len(plain) - 1, "too large"),
        (pack(plain)[:-9], len(plain), "cut short"),
        (plain, len(plain), "cannot be decompressed"),
    ):
        with pytest.raises(Refusal, match=said):
            inflated(packed, limit)


@pytest.mark.parametrize("as_sent", [bytes, base64.b64encode, base64.encodebytes])
@pytest.mark.parametrize(
    ("kind", "size", "lane"),
    [
        ("JPEG", (1920, 1080), QUICK),
        ("WEBP", (640, 480), QUICK),
        ("PNG", (2000, 2000), LARGE),
        ("JPEG", (6000, 6000), LARGE),
        ("PNG", (6000, 6000), HUGE),
    ],
)
def test_an_images_lane_comes_from_its_header(kind, size, lane, as_sent):
    assert lane_of(as_sent(encoded(Image.new("L", size), kind))) == lane
