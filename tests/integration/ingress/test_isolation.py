"""One client, or one request, must not harm another."""

import json
import os
import resource
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import grpc
import pytest
from benchmarks.fixtures import harness
from benchmarks.fixtures.harness import Served, alive
from benchmarks.fixtures.traffic import Traffic, sender, wait_for
from PIL import Image

import boxcar
from boxcar.client import wire
from boxcar.client.transport import GRPC_CHANNEL
from boxcar.client.wire.grpc import grpc_request
from boxcar.core.cores import usable_cores

from tests.support.gateways import gateway_on
from tests.support.in_process import run
from tests.support.project import CPU, missing
from tests.support.scenes import IMAGE, assert_finds, encoded, scene

pytestmark = pytest.mark.usefixtures("triton")
MIB = 2**20


def under_shell(monkeypatch, script, *prefix):
    """Has `Served` run boxcar from a shell, after `script`."""
    shell = (*prefix, "sh", "-c", f'{script} && exec "$@"', "sh")
    monkeypatch.setattr(harness, "BOXCAR", (*shell, *harness.BOXCAR))


def send(address, image):
    with closing(wire.HttpConnection(address)) as connection:
        return connection.send(wire.image_request(address, "detect", image)).status


def with_shared_memory(monkeypatch, mib):
    own_mounts = ("unshare", "--map-root-user", "--mount")
    if subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        missing("needs a mount namespace, for a small /dev/shm")
    under_shell(monkeypatch, f"mount -t tmpfs -o size={mib}m tmpfs /dev/shm", *own_mounts)


@pytest.mark.thorough
def test_an_image_too_large_for_shared_memory_fails_no_other(tiny_repository, monkeypatch):
    with_shared_memory(monkeypatch, 16)
    too_large = encoded(scene(2400, 2400), "BMP")
    with (
        Served("--repository", tiny_repository) as served,
        Traffic(served.both, IMAGE, 8) as traffic,
    ):
        for address in served.both * 8:
            with sender(address, "detect", too_large) as send_it:
                assert b"shared memory" in send_it().content
        assert send(served.address, too_large) == 503
    assert traffic.failures == []


@pytest.mark.thorough
def test_large_images_give_their_shared_memory_back_when_it_is_short(tiny_repository, monkeypatch):
    with_shared_memory(monkeypatch, 100)
    legal = encoded(scene(4460, 4460), "BMP")
    assert len(legal) > 56 * MIB
    with (
        Served("--repository", tiny_repository) as served,
        Traffic(served.both, IMAGE, 2) as traffic,
    ):
        grown = served.process_of("detect_preprocess")
        assert send(served.address, legal) == 200
        wait_for(lambda: not alive([grown]))
        assert "to free the shared memory" in served.log and send(served.address, legal) == 200
    assert traffic.failures == []


@pytest.mark.thorough
def test_idle_connections_lock_nobody_out(tiny_repository, monkeypatch):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    # Without its capabilities, root cannot raise a hard limit either.
    as_a_user = ("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()
    under_shell(monkeypatch, "ulimit -n 1024", *as_a_user)
    with gateway_on(tiny_repository) as gateway, ExitStack() as idle:
        served = gateway.served
        for address in (gateway.address, *served.both) * 1100:
            idle.enter_context(socket.create_connection((address.host, address.port)))
        assert gateway.call("POST", "/detect", IMAGE).status == 200
        for url in (served.url, served.grpc_url):
            assert_finds(boxcar.Client(url, timeout=8, retry_for=0).detect(IMAGE))


@pytest.mark.thorough
def test_decoding_a_large_png_with_alpha_holds_two_copies_at_most(tmp_path):
    Image.new("RGBA", (5000, 5000), (200, 0, 0, 128)).save(tmp_path / "a.png", compress_level=1)
    script = """if True:
        import re, sys
        from boxcar.core.manifest import Limits
        from boxcar.vision.decode import decode
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        pixels = decode(open(sys.argv[1], "rb").read(), Limits()).pixels
        print((peak() - before) * 1024 / 25e6, *pixels[-1, -1])
    """
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.png"])
    bytes_a_pixel, *colour = map(float, printed.split())
    assert colour == [227, 127, 127]
    assert bytes_a_pixel < 9  # 4 as Pillow holds it, and 3 as the step outputs it


def waiting(served):
    return served.metric("nv_inference_pending_request_count", 'model="detect"')


@pytest.mark.thorough
def test_slow_images_wait_their_turn_and_hold_up_no_quicker_one(tiny_repository, faults):
    large, huge = (encoded(Image.new("1", (side, side))) for side in (2000, 6000))
    for lane in ("large", "huge"):
        faults.add("detect_preprocess", lane, "hold")
    with Served("--repository", tiny_repository) as served, ThreadPoolExecutor(99) as pool:
        client = boxcar.Client(served.url, timeout=60)
        huge_answers = [pool.submit(client.detect, each) for each in (huge, huge[:-999], huge)]
        large_answers = [pool.submit(client.detect, large) for _ in range(4 * usable_cores() + 4)]
        wait_for(lambda: waiting(served) > 2 and faults.reached("detect_preprocess", "huge"))
        assert_finds(client.detect(IMAGE))
        faults.clear(point="large")
        assert {answer.result().size for answer in large_answers} == {(2000, 2000)}
        assert not (huge_answers[0].done() or huge_answers[2].done())
        faults.clear()
        assert [answer.result().size for answer in huge_answers[::2]] == [(6000, 6000)] * 2
        assert "truncated" in str(huge_answers[1].exception())

        step, killed = served.process_of("detect_preprocess"), pool.submit(client.detect, huge)
        while not (children := step.children()):
            assert not killed.done()
        children[0].kill()
        assert "too little memory" in str(killed.exception())
        assert_finds(client.detect(IMAGE))


def test_requests_that_share_a_steps_call_keep_their_own_answers(tiny_repository, faults):
    cases = [(IMAGE, {}), (b"no image", {}), (IMAGE, {"classes": "blue"}), (IMAGE, {"iou": 7})]
    cases += [(IMAGE, {"confidence": 1}), (encoded(scene(300, 500, [])), {})]

    def answer(case):
        with closing(wire.HttpConnection(served.address)) as line:
            reply = line.send(wire.image_request(served.address, "detect", *case))
        return wire.output_tensors(reply) if reply.status == 200 else (reply.status, reply.body)

    with Served("--repository", tiny_repository) as served, ThreadPoolExecutor(12) as pool:
        alone = list(map(answer, cases))
        assert [list(alone[at]["boxes"].shape) for at in (0, 2, 4)] == [[2, 4], [1, 4], [0, 4]]
        for step in ("detect_preprocess", "detect_postprocess"):
            faults.add(step, "execute", 0.03)
            assert list(pool.map(answer, cases * 6)) == alone * 6
            calls = served.metric("nv_inference_exec_count", step)
            assert calls < 0.9 * served.metric("nv_inference_count", step)
            faults.clear()
        assert os.sched_getscheduler(served.process_of("tritonserver").pid) == os.SCHED_BATCH


def test_a_queue_is_bounded_in_bytes_and_status_shows_it(tiny_model, tmp_path, faults):
    root = boxcar.build(tiny_model, tmp_path / "r", max_queue_bytes="10MiB", **CPU)
    padded = IMAGE.ljust(MIB, b"\0")
    with Served("--repository", root) as served, ThreadPoolExecutor(30) as pool:
        faults.add("detect_preprocess", "execute", "hold")
        answers = [pool.submit(send, served.address, padded) for _ in range(30)]
        wait_for(lambda: served.metric("boxcar_refusals_total", "overload") == 21)
        shown = json.loads(run("status", "--url", served.url, "--json").stdout)["models"]
        in_ingress = max(0, 9 - (usable_cores() + 2))
        assert waiting(served) == in_ingress
        assert [each["waiting"] for each in shown if each["name"] == "detect"] == [in_ingress]
        faults.clear()
        assert Counter(answer.result() for answer in answers) == {200: 9, 503: 21}
        found = boxcar.Client(served.url).detect_many([padded] * 30, concurrency=30)
        assert [len(each) for each in found] == [2] * 30  # the client waits for its turn


@pytest.mark.thorough
@pytest.mark.parametrize("port", ["http", "grpc", "gateway"])
def test_twenty_clients_leave_while_one_waits(port, tiny_repository, faults):
    window = usable_cores() + 2  # what Triton may have at once
    with gateway_on(tiny_repository) as gateway, ThreadPoolExecutor(window + 1) as pool:
        served = gateway.served
        faults.add("detect_preprocess", "execute", "hold")
        staying = [pool.submit(send, served.address, IMAGE) for _ in range(window + 1)]
        wait_for(lambda: waiting(served) == 1)
        with ExitStack() as leaving:
            for _ in range(20):
                leaving.enter_context(unanswered_request(gateway, port))
            wait_for(lambda: waiting(served) == 21)
        wait_for(lambda: served.metric("boxcar_refusals_total", "abandoned") == 20)
        faults.clear()
        assert {answer.result() for answer in staying} == {200}
        # The rest are the supervisor's own images.
        wait_for(lambda: served.metric("boxcar_images_total") > window)
        assert served.metric("nv_inference_request_success", "preprocess") < window + 10


@contextmanager
def unanswered_request(gateway, port):
    if port == "grpc":
        content = len(IMAGE).to_bytes(4, "little") + IMAGE
        message = grpc_request("detect", [wire.RawTensor("image", "BYTES", [1], content)])
        with grpc.insecure_channel(gateway.served.grpc_address.authority, GRPC_CHANNEL) as channel:
            call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer").future(message)
            yield
            call.cancel()
        return
    address = gateway.address if port == "gateway" else gateway.served.address
    with socket.create_connection((address.host, address.port)) as connection:
        if port == "gateway":
            connection.sendall(wire.http_request(address, "/detect", IMAGE))
        else:
            connection.sendall(wire.image_request(address, "detect", IMAGE))
        yield
