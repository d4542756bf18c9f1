"""Two replicas are restarted in turn, while clients keep both busy."""

import http.client
import json
import queue
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import grpc
import psutil
import pytest
from benchmarks.fixtures.harness import Served, free_address
from benchmarks.fixtures.traffic import wait_for
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.support import kserve
from tests.support.proxy import shipped_proxy
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.thorough

KEY = "s3cret"
CLIENTS = 4
"""For each protocol."""
STREAMS = 2
"""For each replica."""
REQUEST = kserve.grpc_request(IMAGE)


class Replica:
    """`boxcar serve` on ports that stay the same."""

    def __init__(self, repository, stack):
        self.http, self.grpc = free_address(), free_address("grpc")
        self._repository, self._stack = repository, stack

    def start(self):
        ports = (f"--http-port={self.http.port}", f"--grpc-port={self.grpc.port}")
        self.served = self._stack.enter_context(Served("--repository", self._repository, *ports))

    def has_grpc_client(self):
        return any(
            each.status == psutil.CONN_ESTABLISHED and each.raddr.port == self.grpc.port
            for each in psutil.Process().net_connections("tcp")
        )

    def wait_for_more(self):
        before = self.served.metric("boxcar_images_total")
        wait_for(lambda: self.served.metric("boxcar_images_total") > before + 50)


class Stream:
    """A gRPC stream that has had one answer, and is left open."""

    def __init__(self, stub):
        self._requests = queue.Queue()
        self._requests.put(REQUEST)
        self.call = stub.ModelStreamInfer(iter(self._requests.get, None))
        assert_finds(kserve.grpc_detections(next(self.call).infer_response))

    def close(self):
        self._requests.put(None)


@contextmanager
def load(client):
    """Has several clients send, one request after another. Gives their answers and errors."""
    outcome, stopping = SimpleNamespace(answers=[], errors=[]), threading.Event()

    def keep_sending():
        with client() as send:
            while not stopping.is_set():
                try:
                    outcome.answers.append(send())
                except (grpc.RpcError, http.client.HTTPException, OSError) as error:
                    outcome.errors.append(str(error))
                    stopping.wait(0.05)

    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(keep_sending) for _ in range(CLIENTS)]
        try:
            yield outcome
        finally:
            stopping.set()
    for each in running:
        each.result()


@contextmanager
def grpc_client(stub):
    yield lambda: kserve.grpc_detections(stub.ModelInfer(REQUEST, timeout=60))


@contextmanager
def https_client(proxy, certificate):
    trusting = ssl.create_default_context(cafile=certificate)
    connection = http.client.HTTPSConnection(proxy.authority, timeout=60, context=trusting)
    body, headers = kserve.json_request(IMAGE), {"Authorization": f"Bearer {KEY}"}

    def send():
        connection.request("POST", "/v2/models/detect/infer", body, headers)
        reply = connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise http.client.HTTPException(reply.status, content)
        return kserve.json_detections(json.loads(content))

    with closing(connection):
        yield send


def round_robin(replicas):
    """A channel with no retry policy, so that every failed call shows."""
    config = json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})
    options = {"grpc.service_config": config, "grpc.max_reconnect_backoff_ms": 1000}
    target = "ipv4:" + ",".join(each.grpc.authority for each in replicas)
    return grpc.insecure_channel(target, list(options.items()))


@pytest.fixture(scope="module")
def restart(triton, tiny_repository, program, tmp_path_factory):
    """What the clients saw of a rolling restart."""
    folder = tmp_path_factory.mktemp("proxy")
    with ExitStack() as stack:
        replicas = [Replica(tiny_repository, stack) for _ in range(2)]
        for replica in replicas:
            replica.start()
        addresses = [each.http for each in replicas]
        proxy = stack.enter_context(
            shipped_proxy(program, addresses, KEY, folder, {"100r/s": "100000r/s"})
        )
        stub = GRPCInferenceServiceStub(stack.enter_context(round_robin(replicas)))
        with load(lambda: grpc_client(stub)):
            for replica in replicas:
                replica.wait_for_more()
        # The channel now has both replicas and no other calls, so it deals these out evenly.
        streams = [stack.enter_context(closing(Stream(stub))) for _ in range(2 * STREAMS)]

        stream_ends = []
        with (
            load(lambda: grpc_client(stub)) as over_grpc,
            load(lambda: https_client(proxy, folder / "certificate.pem")) as over_http,
        ):
            for replica in replicas:
                replica.wait_for_more()
                assert replica.served.stop() == 0
                replica.start()
                stream_ends.append([each.call.code() for each in streams if each.call.done()])
                wait_for(replica.has_grpc_client)
                replica.wait_for_more()
    return SimpleNamespace(grpc=over_grpc, http=over_http, stream_ends=stream_ends)


def assert_all_right(outcome):
    assert not outcome.errors, f"{len(outcome.errors)} failed, as in {outcome.errors[0]}"
    assert outcome.answers
    for detections in outcome.answers:
        assert_finds(detections)


def test_no_grpc_call_fails(restart):
    assert_all_right(restart.grpc)


def test_no_http_request_fails_behind_the_shipped_proxy(restart):
    assert_all_right(restart.http)


def test_a_stream_ends_as_unavailable_when_its_replica_stops(restart):
    ended = [grpc.StatusCode.UNAVAILABLE] * STREAMS
    assert restart.stream_ends == [ended, 2 * ended]
