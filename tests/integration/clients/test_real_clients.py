"""Clients in other languages, each on its own implementation of HTTP or gRPC."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from benchmarks.fixtures.harness import Served, free_address
from benchmarks.fixtures.traffic import wait_for
from google.protobuf import json_format
from grpc import StatusCode
from tritonclient.grpc import service_pb2

from tests.support import kserve
from tests.support.faults import Faults
from tests.support.gateways import assert_lists
from tests.support.programs import nginx
from tests.support.project import ROOT, missing
from tests.support.scenes import EXPECTED, IMAGE, assert_finds, encoded, scene

KEY = "s3cret"
SERVICE = "inference.GRPCInferenceService"
OK = {"code": 0, "message": ""}
SOURCES = ROOT / "tests/support/clients"
DEBIAN_JARS = {
    "libgrpc-java": "grpc-api grpc-context grpc-core grpc-netty grpc-protobuf grpc-protobuf-lite",
    "libnetty-java": "netty-buffer netty-codec netty-codec-http netty-codec-http2 netty-common "
    "netty-handler netty-handler-proxy netty-resolver netty-transport",
    "libprotobuf-java": "protobuf protobuf-util",
    "libguava-java": "guava",
    "libgoogle-gson-java": "gson",
    "libperfmark-java": "perfmark-api",
}

# Its 3 MiB are past HTTP/2's first window, and past the size at which curl waits for 100 Continue.
LARGE = encoded(scene().resize((1024, 1024), 0), "BMP")
IN_LARGE = [(name, score, [4 * side for side in box]) for name, score, box in EXPECTED]
images = pytest.mark.parametrize(
    ("image", "expected"), [(IMAGE, EXPECTED), (LARGE, IN_LARGE)], ids=["small", "large"]
)


class Mistake(NamedTuple):
    status: int
    code: StatusCode
    message: str
    image: bytes = IMAGE
    model: str = "detect"
    key: str = KEY


MISTAKES = {
    "bad image": Mistake(400, StatusCode.INVALID_ARGUMENT, "not an image", image=b"no image"),
    "unknown model": Mistake(404, StatusCode.NOT_FOUND, "absent", model="absent"),
    "wrong key": Mistake(401, StatusCode.UNAUTHENTICATED, "key", key="wrong"),
    # This is refused while the client is still sending.
    "wrong key, large": Mistake(401, StatusCode.UNAUTHENTICATED, "key", LARGE, key="wrong"),
}
mistakes = pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)


@pytest.fixture(scope="module")
def step_faults(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield Faults(tmp_path_factory.mktemp("steps") / "faults").install(patch)


@pytest.fixture(scope="module")
def keyed(triton, tiny_repository, step_faults, tmp_path_factory):
    overlay = f"--streams-overlay={tmp_path_factory.mktemp('keyed')}/changes.json"
    flags = (f"--inference-key={KEY}", "--gateway-port=0", f"--api-key={KEY}", overlay)
    with Served("--repository", tiny_repository, *flags) as served:
        yield served


@pytest.fixture(scope="module")
def descriptors(tmp_path_factory):
    path = tmp_path_factory.mktemp("descriptors") / "triton.protoset"
    path.write_bytes(kserve.descriptor_set())
    return path


def compiled(program, folder, names, jars=()):
    """Compiles Java classes, and returns the start of a command that runs one of them."""
    classpath = os.pathsep.join(map(str, [folder, *jars]))
    sources = [SOURCES / f"{name}.java" for name in names]
    subprocess.run([program("javac"), "-cp", classpath, "-d", folder, *sources], check=True)
    return [program("java"), "-XX:TieredStopAtLevel=1", "-cp", classpath]  # starts sooner


@pytest.fixture(scope="module")
def java(program, tmp_path_factory):
    return compiled(program, tmp_path_factory.mktemp("java"), ["HttpPost"])


@pytest.fixture(scope="module")
def java_with_grpc(program, tmp_path_factory):
    jars = []
    for package, names in DEBIAN_JARS.items():
        jars += [Path(f"/usr/share/java/{name}.jar") for name in names.split()]
        if not all(jar.exists() for jar in jars):
            missing(f"needs Debian's package {package}")
    return compiled(program, tmp_path_factory.mktemp("java"), ["GrpcCall", "GrpcShutdown"], jars)


def run(command, content=b""):
    return subprocess.run(command, input=content, capture_output=True, timeout=90)


def output_of(command, content=b""):
    done = run(command, content)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


# Each HTTP client is a call that posts a body twice, and returns each reply's status and JSON.


@pytest.fixture
def java_http(java):
    def post(url, key, content_type, body):
        lines = output_of([*java, "HttpPost", url, key, content_type], body).splitlines()
        return [(int(line[:3]), json.loads(line[3:])) for line in lines]

    return post


@pytest.fixture
def curl_http2(program, tmp_path):
    def post(url, key, content_type, body):
        replies = [tmp_path / "first.json", tmp_path / "second.json"]
        command = [program("curl"), "--http2", "-sS", "--noproxy", "*", "--data-binary", "@-"]
        command += ["-H", f"Authorization: Bearer {key}", "-H", f"Content-Type: {content_type}"]
        command += ["-w", "%{http_code} ", "-o", replies[0], url, "-o", replies[1], url]
        statuses = map(int, output_of(command, body).split())
        return list(zip(statuses, [json.loads(each.read_text()) for each in replies], strict=True))

    return post


@pytest.fixture(params=["java_http", "curl_http2"])
def post(request):
    """Both send `Upgrade: h2c` with the body."""
    return request.getfixturevalue(request.param)


def to_ensemble(served, image, model="detect", key=KEY):
    url = f"{served.url}/v2/models/{model}/infer"
    return url, key, "application/json", kserve.json_request(image)


def to_gateway(served, image, model="detect", key=KEY):
    return f"{served.gateway_url}/models/{model}/detect", key, "application/octet-stream", image


@images
def test_http_gives_the_boxes(post, image, expected, keyed):
    replies = post(*to_ensemble(keyed, image))
    assert [status for status, _ in replies] == [200, 200], replies
    for _, reply in replies:
        assert_finds(kserve.json_detections(reply), expected)


@images
def test_the_gateway_gives_the_boxes(post, image, expected, keyed):
    replies = post(*to_gateway(keyed, image))
    assert [status for status, _ in replies] == [200, 200], replies
    for _, objects in replies:
        assert_lists(objects, expected)


@mistakes
@pytest.mark.parametrize("to", [to_ensemble, to_gateway])
def test_http_names_a_mistake(post, to, mistake, keyed):
    replies = post(*to(keyed, mistake.image, mistake.model, mistake.key))
    assert [status for status, _ in replies] == [mistake.status] * 2, replies
    for _, reply in replies:
        assert mistake.message in reply["error"]


# Each gRPC client is a call that takes a method, a key and requests. It returns the replies as
# JSON, with the status last.


def json_lines(requests):
    options = {"preserving_proto_field_name": True, "indent": None}
    return "".join(json_format.MessageToJson(each, **options) + "\n" for each in requests).encode()


def json_values(text):
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def caller(*command):
    return lambda method, key, *requests: json_values(
        output_of([*command, method, key], json_lines(requests))
    )


@pytest.fixture
def grpc_java(java_with_grpc, descriptors, keyed):
    return caller(*java_with_grpc, "GrpcCall", descriptors, keyed.grpc_address.authority)


@pytest.fixture(scope="module")
def node_with_grpc(program):
    for package in ("@grpc/grpc-js", "@grpc/proto-loader"):
        if run([program("node"), "-e", f"require.resolve('{package}')"]).returncode:
            missing(f"needs the npm package {package}, in a folder that NODE_PATH names")
    return [program("node"), SOURCES / "grpc_call.js"]


@pytest.fixture
def grpc_js(node_with_grpc, descriptors, keyed):
    return caller(*node_with_grpc, descriptors, keyed.grpc_address.authority)


def grpcurl_caller(program, address, *flags):
    def call(method, key, *requests):
        command = [program("grpcurl"), "-plaintext", "-format-error", "-max-time=30", "-d=@"]
        command += ["-rpc-header", f"authorization: Bearer {key}", *flags]
        done = run([*command, address.authority, f"{SERVICE}/{method}"], json_lines(requests))
        assert done.returncode != 1, done.stderr  # a failed call ends with 64 or more
        status = json.loads(done.stderr) if done.returncode else OK
        return [*json_values(done.stdout.decode()), status]

    return call


@pytest.fixture
def grpcurl(program, keyed):
    """It has no proto files, and asks the server for them."""
    return grpcurl_caller(program, keyed.grpc_address, f"-reflect-header=x-api-key: {KEY}")


@pytest.fixture
def grpc_pass(program, descriptors, keyed, tmp_path):
    proxy = free_address("grpc")
    site = f"""server {{ listen {proxy.authority} http2; client_max_body_size 0;
        location / {{ grpc_pass {keyed.grpc_url}; }} }}"""
    with nginx(program, site, proxy, tmp_path):
        yield grpcurl_caller(program, proxy, f"-protoset={descriptors}")


@pytest.fixture(params=["grpc_java", "grpc_js", "grpcurl", "grpc_pass"])
def call(request):
    return request.getfixturevalue(request.param)


@images
def test_grpc_gives_the_boxes(call, image, expected):
    *replies, status = call("ModelInfer", KEY, kserve.grpc_request(image))
    assert (status["code"], len(replies)) == (0, 1), status
    assert_finds(kserve.grpc_detections(replies[0]), expected)


@mistakes
def test_grpc_names_a_mistake(call, mistake):
    (status,) = call("ModelInfer", mistake.key, kserve.grpc_request(mistake.image, mistake.model))
    assert status["code"] == mistake.code.value[0], status
    assert mistake.message in status["message"]


def test_a_stream_goes_on_after_a_bad_image(call):
    requests = map(kserve.grpc_request, [IMAGE, b"no image", LARGE])
    *replies, status = call("ModelStreamInfer", KEY, *requests)
    assert (status["code"], len(replies)) == (0, 3), status
    small, bad, large = (
        json_format.ParseDict(each, service_pb2.ModelStreamInferResponse()) for each in replies
    )
    assert_finds(kserve.grpc_detections(small.infer_response))
    assert "not an image" in bad.error_message
    assert_finds(kserve.grpc_detections(large.infer_response), IN_LARGE)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (["list"], SERVICE),
        (["list", SERVICE], f"{SERVICE}.ModelStreamInfer"),
        (["describe", f"{SERVICE}.ModelInfer"], "returns ( .inference.ModelInferResponse )"),
        (["describe", "inference.ModelConfig"], "int32 max_batch_size"),  # in an imported file
    ],
    ids=["services", "methods", "a method", "a message"],
)
def test_grpcurl_explores_by_reflection(question, answer, program, keyed):
    command = [program("grpcurl"), "-plaintext", "-H", f"authorization: Bearer {KEY}"]
    assert answer in output_of([*command, keyed.grpc_address.authority, *question])


def test_calls_in_flight_finish_after_java_shuts_its_channel_down(
    java_with_grpc, descriptors, keyed, step_faults
):
    def batches():
        return len(step_faults.reached("detect_detector", "execute"))

    command = [*java_with_grpc, "GrpcShutdown", descriptors, keyed.grpc_address.authority]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "ModelInfer", KEY], **pipes) as process:
        before = batches()
        step_faults.add("detect_detector", "execute", "hold")
        try:
            process.stdin.write(json_lines([kserve.grpc_request(IMAGE)] * 8))
            process.stdin.flush()
            wait_for(lambda: batches() > before)
            process.stdin.close()
            assert process.stdout.readline() == b"shut down\n"
        finally:
            step_faults.clear()
        printed = json_values(process.stdout.read().decode())
    assert [each for each in printed if "code" in each] == [OK] * 8
    replies = [each for each in printed if "code" not in each]
    assert len(replies) == 8
    for reply in replies:
        assert_finds(kserve.grpc_detections(reply))
    assert process.returncode == 0  # the channel has ended
