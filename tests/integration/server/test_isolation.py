"""One client, or one request, must not harm another."""

import http.client
import json
import os
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
from PIL import Image
from tools import harness
from tools.harness import Served
from tools.traffic import Traffic, wait_for

import boxcar
from boxcar.client import wire
from boxcar.server import watchdog

from tests.support.gateways import gateway_on
from tests.support.project import CPU, FREE, missing
from tests.support.scenes import IMAGE, assert_finds, encoded, scene

pytestmark = pytest.mark.usefixtures("triton")
MIB = 2**20


def under_shell(monkeypatch, script, *prefix):
    """Has `Served` run boxcar from a shell, after `script`."""
    shell = (*prefix, "sh", "-c", f'{script} && exec "$@"', "sh")
    monkeypatch.setattr(harness, "BOXCAR", (*shell, *harness.BOXCAR))


def post_zeros(address, mebibytes):
    """Returns the error."""
    headers = {"Inference-Header-Content-Length": "0", "Content-Type": "image/jpeg"}
    headers["Content-Length"] = str(mebibytes * MIB)
    with closing(http.client.HTTPConnection(address.host, address.port)) as connection:
        body = (bytes(MIB) for _ in range(mebibytes))
        connection.request("POST", "/v2/models/detect/infer", body, headers)
        return json.loads(connection.getresponse().read())["error"]


def send(address, image):
    with closing(wire.HttpConnection(address)) as connection:
        return connection.send(wire.image_request(address, "detect", image)).status


def test_a_refused_body_gives_its_shared_memory_back(tiny_repository):
    with Served("--repository", tiny_repository) as served:
        assert "too large" in post_zeros(served.address, 300)

        def held():
            with suppress(FileNotFoundError):
                return sum(region.stat().st_size for region in served.shared_memory())

        with Traffic(served.address, IMAGE) as traffic:
            wait_for(lambda: 0 < (held() or 0) < 50 * MIB, 20)
        assert {answer.status for answer in traffic.answers} == {200}


def test_a_huge_body_leaves_room_for_legal_images_in_1_gib(tiny_repository, monkeypatch):
    own_mounts = ("unshare", "--map-root-user", "--mount")
    if subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        missing("needs a mount namespace, for a small /dev/shm")
    under_shell(monkeypatch, "mount -t tmpfs -o size=1g tmpfs /dev/shm", *own_mounts)
    legal = encoded(scene(4460, 4460), "BMP")
    assert len(legal) > 56 * MIB
    with Served("--repository", tiny_repository) as served:
        assert "too large" in post_zeros(served.address, 960)
        assert [send(served.address, legal) for _ in range(4)] == [200] * 4
        assert served.metric("boxcar_restarts") == 0


@pytest.mark.parametrize("limit", ["-S -n", "-n"], ids=["soft", "hard"])
@pytest.mark.parametrize("port", ["triton", "gateway"])
def test_idle_connections_lock_nobody_out(port, limit, tiny_repository, monkeypatch):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    # Without its capabilities, root cannot raise a hard limit either.
    as_a_user = ("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()
    under_shell(monkeypatch, f"ulimit {limit} 1024", *as_a_user)
    with gateway_on(tiny_repository) as gateway, ExitStack() as idle:
        address = gateway.address if port == "gateway" else gateway.served.address
        for _ in range(1100):
            idle.enter_context(socket.create_connection((address.host, address.port)))
        if limit == "-n":
            wait_for(lambda: "Idle connections are being closed" in gateway.served.log, 10)
        if port == "gateway":
            assert gateway.call("POST", "/detect", IMAGE).status == 200
        else:
            assert_finds(boxcar.Client(gateway.served.url, timeout=8).detect(IMAGE))
        assert gateway.served.metric("boxcar_restarts") == 0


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
    assert bytes_a_pixel < 9  # 4 as Pillow holds it, and 3 as it is handed on


def hold_while(root, flag, condition="True"):
    """Has the first step's decoding wait while `flag` exists."""
    code = root / "detect_preprocess/1/boxcar/vision/resize.py"
    text, start = code.read_text(), "    placed = resize.place("
    assert text.count(start) == 1
    wait = f"    while {condition} and __import__('os').path.exists({str(flag)!r}): pass\n"
    code.write_text(text.replace(start, wait + start))


def test_slow_images_wait_their_turn_and_hold_up_no_quicker_one(own_repository, tmp_path):
    hold_while(own_repository, tmp_path / "large", "1999 < picture.width < 2999")
    hold_while(own_repository, tmp_path / "huge", "picture.width > 2999")
    large, huge = (encoded(Image.new("1", (side, side))) for side in (2000, 6000))
    with Served("--repository", own_repository) as served, ThreadPoolExecutor(7) as pool:
        client, flags = (
            boxcar.Client(served.url, timeout=30),
            [tmp_path / "large", tmp_path / "huge"],
        )
        try:
            for flag in flags:
                flag.touch()
            huge_answers = [pool.submit(client.detect, each) for each in (huge, huge[:-999], huge)]
            large_answers = [pool.submit(client.detect, large) for _ in range(4)]
            wait_for(lambda: served.metric("nv_inference_exec_count", "preprocess") >= 8)
            assert_finds(client.detect(IMAGE))
            flags[0].unlink()
            assert [answer.result().size for answer in large_answers] == [(2000, 2000)] * 4
            assert not (huge_answers[0].done() or huge_answers[2].done())
        finally:
            for flag in flags:
                flag.unlink(missing_ok=True)
        assert [answer.result().size for answer in huge_answers[::2]] == [(6000, 6000)] * 2
        assert "truncated" in str(huge_answers[1].exception())

        flags[1].touch()
        killed = pool.submit(client.detect, huge)
        wait_for(served.process_of("detect_preprocess").children)
        served.process_of("detect_preprocess").children()[0].kill()
        assert "too little memory" in str(killed.exception())
        assert_finds(client.detect(IMAGE))


def test_a_queue_of_large_images_is_cut_to_its_bytes(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path / "r", max_queue_bytes=10 * MIB, **CPU)
    hold_while(root, tmp_path / "hold")
    large = encoded(scene().resize((724, 724), 0))  # 1.5 MiB of pixels, so six may wait
    with Served("--repository", root) as served, ThreadPoolExecutor(100) as pool:
        (tmp_path / "hold").touch()
        answers = [pool.submit(send, served.address, large) for _ in range(100)]
        wait_for(lambda: served.metric("nv_inference_pending_request_count", "preprocess") > 40)
        time.sleep(1)
        (tmp_path / "hold").unlink()
        statuses = [answer.result() for answer in answers]
        assert set(statuses) == {200, 503} and statuses.count(503) > 30
        found = boxcar.Client(served.url).detect_many([large] * 30, concurrency=30)
        assert [len(each) for each in found] == [2] * 30  # the client waits for its turn


def test_long_decodes_are_not_taken_for_a_hang(own_repository, tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_STALL_SECONDS", 1)
    hold_while(own_repository, tmp_path / "hold")
    with boxcar.serve(repository=own_repository, **FREE) as server, ThreadPoolExecutor(64) as pool:
        (tmp_path / "hold").touch()
        client = boxcar.Client(server.url, retry_for=0)
        answers = [pool.submit(client.detect, IMAGE) for _ in range(64)]
        time.sleep(6)
        (tmp_path / "hold").unlink()
        assert server._supervisor.restarts == 0
        for answer in answers:
            assert_finds(answer.result())


@pytest.mark.parametrize("port", ["triton", "gateway"])
def test_requests_whose_clients_left_are_not_decoded(port, own_repository, tmp_path):
    hold_while(own_repository, tmp_path / "hold")
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    image = encoded(Image.fromarray(noise))
    with gateway_on(own_repository) as gateway, ThreadPoolExecutor(1) as pool:
        served = gateway.served
        if port == "gateway":
            address, request = gateway.address, wire.http_request(gateway.address, "/detect", image)
        else:
            address, request = served.address, wire.image_request(served.address, "detect", image)

        def waiting():
            return served.metric("nv_inference_pending_request_count", "preprocess")

        (tmp_path / "hold").touch()
        with ExitStack() as clients:
            for _ in range(100):
                connection = socket.create_connection((address.host, address.port))
                clients.enter_context(connection).sendall(request)
            wait_for(lambda: waiting() > 40)
            time.sleep(0.5)
            left_waiting = waiting()
        still_there = pool.submit(boxcar.Client(served.url, retry_for=0).detect, IMAGE)
        time.sleep(1.5)
        (tmp_path / "hold").unlink()
        assert_finds(still_there.result())
        wait_for(
            lambda: served.metric("boxcar_refusals_total", "abandoned") >= left_waiting - 2, 10
        )


def test_a_client_that_stays_is_answered_among_those_that_left(own_repository, tmp_path):
    hold_while(own_repository, tmp_path / "hold")
    with Served("--repository", own_repository) as served, ThreadPoolExecutor(1) as pool:
        (tmp_path / "hold").touch()
        for number in range(70):
            with socket.create_connection((served.address.host, served.address.port)) as connection:
                connection.sendall(wire.image_request(served.address, "detect", IMAGE))
            if number == 60:
                still_there = pool.submit(send, served.address, IMAGE)
        time.sleep(1.5)
        (tmp_path / "hold").unlink()
        assert still_there.result() == 200
