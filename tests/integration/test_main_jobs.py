"""Each main job once, briefly. CI also runs this file on the oldest Python and packages."""

import json
import os

import pytest
from benchmarks.fixtures.cameras import Redis
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.support import videos
from tests.support.gateways import assert_lists, serving
from tests.support.in_process import run
from tests.support.scenes import EXPECTED, assert_finds, encoded, scene, write_calibration
from tests.support.tiny_models import outlier_layers


@pytest.fixture(scope="module")
def served(triton, tiny_model, program, rtsp, video, tmp_path_factory):
    """With a camera, and built as a user builds: by a race between the runtimes."""
    program("redis-server")
    folder = tmp_path_factory.mktemp("jobs")
    assert run("build", tiny_model, "--repository", folder / "r").returncode == 0
    streams = [{"id": "gate", "source": rtsp.url("jobs")}]
    with (
        Redis() as redis,
        rtsp.camera("jobs", video, 5),
        serving(folder / "r", folder, streams, f"--redis={redis.url}") as gateway,
    ):
        gateway.redis = redis
        yield gateway


@pytest.fixture
def url(served):
    return served.served.url


def test_inspect(tiny_model):
    assert json.loads(run("inspect", tiny_model, "--json").stdout)["family"] == "ultralytics"


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "AVIF", "HEIF"])
@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_the_python_client(protocol, file_format, served):
    with boxcar.Client(getattr(served.served, protocol)) as client:
        assert_finds(client.detect(encoded(scene(), file_format)), score=0.05)


def test_detect_in_a_photo_and_a_video(url, photo, tmp_path):
    odd_colours = {"x264-params": "transfer=log100"}
    clips = [videos.with_latin1_title(tmp_path / "a.avi"), videos.anamorphic(tmp_path / "b.mp4")]
    clips.append(videos.encode(tmp_path / "c.mp4", options=odd_colours))
    done = run("detect", photo, *clips, "--url", url, "--json", "--annotate", tmp_path / "drawn")
    assert [len(record["detections"]) for record in json.loads(done.stdout)] == [2] * 31


def test_eval(url, photo):
    photo.with_suffix(".txt").write_text("0 .375 .125 .25 .25")
    flags = ["--annotations", photo.parent, "--images", photo.parent, "--url", url]
    done = run("eval", *flags, "--json", "--plot", photo.with_name("pr.svg"))
    assert json.loads(done.stdout)["models"][0]["AP"] == 100


def test_probe(url, photo):
    done = run("probe", "--url", url, "--image", photo, "--seconds=0.2", "--gap=0", "--no-curl")
    assert "detector ensemble" in done.stdout


def test_bench(url, photo):
    flags = ["--seconds=0.2", "--protocol=http", "--concurrency=2", "--output", photo.parent / "o"]
    assert "Best" in run("bench", "--url", url, "--images", photo, *flags).stdout


def test_the_gateway(served, photo):
    assert_lists(served.call("POST", "/detect", photo.read_bytes()).json, EXPECTED)
    assert "/detect" in served.get("/openapi.json").json["paths"]
    assert served.get("/docs").status == 200
    assert served.call("PUT", "/streams/a", {"sorce": "rtsp://h/x"}).status == 400


def test_a_cameras_events_reach_redis(served):
    wait_for(lambda: served.redis.events("gate"))
    assert_lists(served.redis.events("gate")[0]["detections"], EXPECTED, score=0.05)


def test_history(served):
    query = "since=2026-01-01T00:00:00Z&type=entered&type=left&tz=Europe/Paris"
    assert served.get(f"/streams/gate/events?{query}").json == []
    assert served.get("/streams/gate/counts?by=day&format=csv").body.startswith(b"start,zone")
    assert "no parameter" in served.get("/streams/gate/events?from=1").refused(400)


def test_int8(tmp_path):
    model = outlier_layers(tmp_path / "m.onnx", harmful=[1])  # so that the search runs too
    flags = ["--precision=int8", "--calibration", write_calibration(tmp_path / "images"), "--json"]
    done = run("build", model, "--repository", tmp_path / "r", *flags)
    assert json.loads(done.stdout)["agreement"] > 0.9


@pytest.mark.thorough
def test_the_default_model():
    assert json.loads(run("inspect", "--size=256", "--json").stdout)["family"] == "detr"


@pytest.mark.parametrize(
    ("flags", "variable", "is_on"), [(["--direct"], "", True), ([], "0", False)]
)
def test_a_boolean_setting_is_read_rightly(flags, variable, is_on, tmp_path):
    environment = os.environ | {"BOXCAR_DIRECT": variable}
    done = run("serve", *flags, "--inference-key=word", "--repository", tmp_path, env=environment)
    assert ("needs the ingress" in done.stderr) == is_on
