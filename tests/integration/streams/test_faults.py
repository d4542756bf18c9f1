"""A stream shows its faults, and loses nothing that it could have kept."""

import threading
from contextlib import closing
from itertools import islice

import pytest
from benchmarks.fixtures.cameras import RtspServer
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.streams.sources.capture import capture
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls

from tests.support import tiny_models as tiny
from tests.support import videos
from tests.support.certificates import write_certificate_with_key
from tests.support.gateways import assert_lists, http_source, serving, wait_for_more
from tests.support.in_process import run
from tests.support.scenes import EXPECTED

pytestmark = pytest.mark.usefixtures("triton")


def test_recordings_are_read_as_detect_reads_them(tiny_repository, redis, tmp_path):
    paths = {
        "title": videos.with_latin1_title(tmp_path / "title.avi"),
        "wide": videos.anamorphic(tmp_path / "wide.mp4"),
        "damaged": videos.with_a_zeroed_frame(tmp_path / "damaged.mp4", 5),
        "cut": videos.cut_short(tmp_path / "cut.mkv"),
    }
    streams = [{"id": name, "source": str(path)} for name, path in paths.items()]
    with serving(tiny_repository, tmp_path, streams, f"--redis={redis.url}") as gateway:

        def has_ended(status):
            return status["state"] in ("finished", "failed") and not status["pending"]

        wait_for(lambda: all(has_ended(gateway.status(name)) for name in paths))
        statuses = {name: gateway.status(name) for name in paths}
    assert [statuses[name]["published"] for name in ("title", "wide", "damaged")] == [10, 10, 9]
    assert statuses["damaged"]["dropped"]["damaged"] == 1
    assert statuses["cut"]["state"] == "failed" and "cut short" in statuses["cut"]["error"]
    assert_lists(redis.events("wide")[0]["detections"], EXPECTED, score=0.08)


@pytest.mark.parametrize(("share", "state"), [(1, "finished"), (0.5, "failed")])
def test_a_download_that_is_cut_short(share, state, gateway, tmp_path):
    content = videos.cut_short(tmp_path / "a.mkv", share).read_bytes()

    def answer(handler):
        handler.send_header("Content-Length", len(content))
        handler.end_headers()
        handler.wfile.write(content)

    with http_source(answer) as url, gateway.stream("d", source=f"{url}/a.mkv", model="detect"):
        wait_for(lambda: gateway.status("d")["state"] not in ("connecting", "running"))
        assert gateway.status("d")["state"] == state


@pytest.mark.thorough
def test_a_version_without_the_filtered_class_takes_the_stream_down(
    own_repository, rtsp, video, tmp_path
):
    streams = [{"id": "gate", "source": rtsp.url("named"), "options": {"classes": ["red"]}}]
    with rtsp.camera("named", video, 20), serving(own_repository, tmp_path, streams) as gateway:
        wait_for_more(gateway, "gate")
        boxcar.build(tiny.yolox(tmp_path / "unnamed.onnx"), own_repository, backend="onnxruntime")
        wait_for(lambda: gateway.status("gate")["error"])
        assert gateway.status("gate")["state"] == "failing"
        assert "unknown class 'red'" in gateway.status("gate")["error"]
        assert b'boxcar_stream_up{stream="gate"} 0' in gateway.get("/metrics").body
        run("rollback", "detect", "--repository", own_repository)
        wait_for_more(gateway, "gate")
        assert b'boxcar_stream_up{stream="gate"} 1' in gateway.get("/metrics").body


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("setting", "refusing", "usual"), [("maxmemory", 1, 0), ("min-replicas-to-write", 1, 0)]
)
def test_events_wait_while_redis_refuses_writes(
    setting, refusing, usual, tiny_repository, redis, video, tmp_path
):
    redis.client().config_set(setting, refusing)
    streams = [{"id": "clip", "source": str(video)}]
    with serving(tiny_repository, tmp_path, streams, f"--redis={redis.url}") as gateway:
        wait_for(lambda: gateway.status("clip")["state"] == "finished")
        wait_for(lambda: gateway.status("clip")["error"])
        assert gateway.status("clip")["dropped"]["redis"] == 0
        redis.client().config_set(setting, usual)
        wait_for(lambda: gateway.status("clip")["published"] == 20)
    assert [event["frame"] for event in redis.events("clip")] == list(range(20))


@pytest.mark.thorough
def test_a_key_of_another_type_holds_up_no_other_stream(tiny_repository, redis, video, tmp_path):
    redis.client().set("boxcar:taken", "text")
    streams = [{"id": name, "source": str(video)} for name in ("taken", "free")]
    with serving(tiny_repository, tmp_path, streams, f"--redis={redis.url}") as gateway:
        wait_for(lambda: gateway.status("taken")["dropped"]["redis"] == 20)
        wait_for(lambda: gateway.status("free")["published"] == 20)


@pytest.fixture(scope="module")
def tls_streams(tiny_repository, program, video, tmp_path_factory):
    """One camera behind TLS, read with each way of trusting it or not."""
    program("mediamtx")
    folder = tmp_path_factory.mktemp("tls")
    names = {"name": "camera", "address": None}  # as on cameras, it names no address in use
    own = write_certificate_with_key(program, folder / "own.pem", **names)
    other = write_certificate_with_key(program, folder / "other.pem", **names)
    settings = {
        "default": {},
        "wrong": {"certificate": other.name},
        "file": {"certificate": own.name},
        "text": {"certificate": own.read_text()},
        "unverified": {"verify_tls": False},
    }
    with RtspServer(own) as rtsp, rtsp.camera("door", video, 10):
        streams = [{"id": k, "source": rtsp.tls_url("door"), **v} for k, v in settings.items()]
        with serving(tiny_repository, folder, streams) as gateway:
            yield gateway


@pytest.mark.parametrize("stream", ["file", "text", "unverified"])
def test_a_trusted_camera_is_read(stream, tls_streams):
    wait_for_more(tls_streams, stream)
    assert b"PRIVATE KEY" not in tls_streams.get(f"/streams/{stream}").body


@pytest.mark.parametrize("stream", ["default", "wrong"])
def test_an_unknown_certificate_is_refused_with_the_fix(stream, tls_streams):
    wait_for_more(tls_streams, "unverified")
    wait_for(lambda: tls_streams.status(stream)["error"])
    status = tls_streams.status(stream)
    assert status["read"] == 0
    assert "not trusted" in status["error"] and "`certificate`" in status["error"]


def test_a_request_cannot_name_a_certificate_file(tls_streams):
    said = tls_streams.call("PUT", "/streams/file", {"certificate": "own.pem"}).refused(400)
    assert "Only the streams file" in said


def test_live_hls_is_played_at_its_own_pace(tmp_path):
    options = {"hls_time": "1", "hls_flags": "omit_endlist"}
    videos.encode(tmp_path / "a.m3u8", 20, options={"g": "10"}, container_options=options)

    def answer(request):
        request.end_headers()
        request.wfile.write((tmp_path / request.path.lstrip("/")).read_bytes())

    with http_source(answer) as url:
        packets = capture(Source.of_network(f"{url}/a.m3u8"), Tls(None, True), threading.Event())
        with closing(packets):
            times = [each.seconds for each in islice(packets, 15)]
    assert times[-1] - times[0] > 1.2  # both segments arrive at once
