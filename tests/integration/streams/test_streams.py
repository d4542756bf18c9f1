"""Streams end to end: real RTSP cameras, a real Redis, and a real Triton."""

import json
import time
from contextlib import ExitStack
from datetime import datetime
from itertools import islice, pairwise

import pytest
from benchmarks.fixtures.harness import ANY_PORTS
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.support.gateways import http_source, serving, wait_for_more, write_pictures, write_video
from tests.support.in_process import error_line, run
from tests.support.scenes import encoded, scene


def test_a_file_has_every_frame_detected_in_order_through_a_restart(
    triton, tiny_repository, redis, tmp_path
):
    write_video(tmp_path / "clip.mp4", frames=60)
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    streams = [
        {"id": "clip", "source": "clip.mp4", "max_fps": 30},
        {"id": "broken", "source": "broken.mp4"},
    ]
    flags = (f"--redis={redis.url}", "--redis-length=50")
    with serving(tiny_repository, tmp_path, streams, *flags) as gateway:
        wait_for(lambda: gateway.status("clip")["published"])
        gateway.served.process_of("tritonserver").kill()
        wait_for(lambda: gateway.status("clip")["published"] == 60)
        wait_for(lambda: gateway.status("clip")["state"] == "finished")
        assert gateway.status("clip")["read"] == 60
        assert [(e["frame"], e["position"]) for e in redis.events("clip")] == [
            (n, n / 10) for n in range(10, 60)
        ]
        assert gateway.status("broken")["state"] == "failed"


@pytest.mark.thorough
def test_edits_outlast_a_kill_and_leave_the_base_file_alone(
    triton, tiny_repository, rtsp, redis, video, tmp_path
):
    streams = [{"id": "old", "source": rtsp.url("absent")}, {"id": "clip", "source": str(video)}]
    flags = (f"--redis={redis.url}", "--redis-mode=pubsub", "--redis-prefix=site/")
    with (
        rtsp.camera("door", video, 20),
        serving(tiny_repository, tmp_path, streams, *flags) as gateway,
    ):
        base, listening = (tmp_path / "streams.yaml").read_bytes(), redis.client().pubsub()
        listening.subscribe("site/door")
        added = gateway.call("PUT", "/streams/door", {"source": rtsp.url("door")})
        assert added.status == 201 and b"s3cret" not in added.body
        assert gateway.call("PUT", "/streams/door", added.json | {"metadata": "é"}).status == 200
        assert gateway.call("DELETE", "/streams/old").status == 204
        gateway.process().kill()
        assert [each["id"] for each in gateway.get("/streams").json] == ["clip", "door"]
        wait_for_more(gateway, "door")
        heard = (json.loads(m["data"]) for m in listening.listen() if m["type"] == "message")
        assert any(event["metadata"] == "é" for event in islice(heard, 100))
        assert (tmp_path / "streams.yaml").read_bytes() == base
        assert json.loads((tmp_path / "streams.overlay.json").read_text())["format_version"] == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b'{"source": "rtsp://h/x", "metadata": NaN}', "not a JSON number"),
        (b"[" * 50_000, "nested too deeply"),
        ([], "JSON object"),
        ({"source": "/dev/video0"}, "go in the streams file"),
        ({"source": "rtsp://h/x", "id": "b"}, "not the one in the URL"),
        ({"source": "rtsp://h/x", "model": "cars"}, "detect, odd"),
        ({"source": "rtsp://h/x", "options": {"classes": "rde"}}, "nearest class"),
        ({"source": "rtsp://***@h/x"}, "Put its secret back"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_edit_changes_nothing(body, cause, gateway):
    assert cause in gateway.call("PUT", "/streams/a", body).refused(400)
    gateway.get("/streams/a").refused(404)


def test_mjpeg_over_http_with_a_cap_and_a_change_of_size(gateway):
    def camera(handler):
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        handler.end_headers()
        for number in range(10_000):
            picture = scene().resize((256 << number // 20 % 2,) * 2, 0)
            jpeg = encoded(picture, "JPEG", quality=95)
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            handler.wfile.write(head + jpeg + b"\r\n")
            time.sleep(0.02)

    with http_source(camera) as url, gateway.stream("m", source=f"{url}/video", max_fps=10):
        with gateway.events("?stream=m") as events:
            seen = list(islice(events, 15))
        status, metrics = gateway.status("m"), gateway.get("/metrics").body.decode()
    assert {(e["width"], e["detections"][0]["box"][2]) for e in seen} == {(256, 128), (512, 256)}
    first, last = (datetime.fromisoformat(seen[index]["captured_at"]) for index in (0, -1))
    assert (last - first).total_seconds() > 1 and status["dropped"]["rate_cap"] > 0
    for name in ("fps", "lag_seconds", "reconnects_total", "frames_read_total"):
        assert f'boxcar_stream_{name}{{stream="m"}}' in metrics
    assert 'frames_dropped_total{cause="rate_cap",stream="m"}' in metrics


def test_a_playlist_cannot_name_a_local_file(gateway, tmp_path):
    local = write_video(tmp_path / "private.ts")

    def playlist(handler):
        handler.send_header("Content-Type", "application/vnd.apple.mpegurl")
        handler.end_headers()
        lines = f"#EXTM3U #EXT-X-TARGETDURATION:2 #EXTINF:2, file://{local} #EXT-X-ENDLIST"
        handler.wfile.write(lines.replace(" ", "\n").encode())

    with http_source(playlist) as url, gateway.stream("p", source=f"{url}/a.m3u8"):
        wait_for(lambda: gateway.status("p")["state"] != "connecting")
        assert gateway.status("p")["read"] == 0


def test_an_unknown_class_stops_the_start_and_names_its_line(triton, tiny_repository, tmp_path):
    (tmp_path / "s.yaml").write_text("- id: a\n  source: rtsp://h/x\n  options: {classes: rde}\n")
    flags = ("--repository", tiny_repository, "--gateway-port=0", f"--streams={tmp_path}/s.yaml")
    assert "s.yaml, line 3" in error_line(run("serve", *ANY_PORTS, *flags))


def test_with_motion_a_walker_is_followed_and_what_stands_is_kept(
    triton, tiny_repository, redis, tmp_path
):
    red = (64, 0, 128, 64)
    steps = [(left, 192, left + 64, 256) for left in (0, 0, 64, 128, 128, 192, 128, 64)]
    pictures = [scene(squares=[("red", 230, red), ("blue", 180, box)]) for box in steps]
    write_pictures(tmp_path / "walk.mp4", pictures)
    streams = [{"id": "walk", "source": "walk.mp4", "motion": True}]
    with serving(tiny_repository, tmp_path, streams, f"--redis={redis.url}") as gateway:
        wait_for(lambda: gateway.status("walk")["published"] == len(steps))
    events = redis.events("walk")
    assert [each["frame"] for each in events if each["still"]] == [1, 4]
    for event, step in zip(events, steps, strict=True):
        standing, walker = event["detections"]
        assert standing == events[0]["detections"][0] and standing["box"] == list(red)
        assert walker["box"] == list(step)


@pytest.mark.thorough
def test_trained_weights_over_rtsp_and_with_gating(triton, shared, rtsp, redis, tmp_path):
    root = boxcar.build(shared / "models/nano_v8.onnx", tmp_path / "r", backend="onnxruntime")
    wanted = {"people": "person", "cars": "car"}
    streams = [{"id": name, "source": rtsp.url(name)} for name in wanted]
    streams.append({"id": "gated", "source": str(shared / "data/video/people.mp4"), "motion": True})
    with ExitStack() as stack:
        for name in wanted:
            stack.enter_context(rtsp.camera(name, shared / f"data/video/{name}.mp4", 50))
        gateway = stack.enter_context(serving(root, tmp_path, streams, f"--redis={redis.url}"))

        def seen(name):
            return {each["label"] for event in redis.events(name) for each in event["detections"]}

        wait_for(lambda: all(label in seen(name) for name, label in wanted.items()))
        assert {(event["width"], event["height"]) for event in redis.events("cars")} == {(768, 432)}
        assert "still" not in redis.events("cars")[0]

        wait_for(lambda: gateway.status("gated")["published"] == 200)
        gated = redis.events("gated")
        assert gateway.status("gated")["still"] == sum(event["still"] for event in gated) > 40
        assert all(b["detections"] == a["detections"] for a, b in pairwise(gated) if b["still"])
        person = [any(each["label"] == "person" for each in e["detections"]) for e in gated]
        assert all(person[10:100]) and not any(person[128:140]) and all(person[165:])
