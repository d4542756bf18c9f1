"""What a release stored opens, whole, with today's code."""

import json
import shlex
import shutil
import time
from urllib.request import Request, urlopen

import pillow_heif
import pytest
from PIL import Image

import boxcar

STREAMS = """\
format_version: 1
streams:
  - id: gate
    source: rtsp://admin:secret@127.0.0.1:9/main
    max_fps: 5
    options: {confidence: 0.5, classes: [red]}
    metadata: {place: "Porte d'entrée"}
  - {id: yard, source: "rtsp://127.0.0.1:9/yard"}
  - {id: shed, source: "rtsp://127.0.0.1:9/shed"}
"""


@pytest.fixture
def repository(released_repository, tmp_path):
    return shutil.copytree(released_repository, tmp_path / "repository")


@pytest.fixture(scope="module")
def served_today(today, released_repository):
    with today.serve("--repository", released_repository) as server:
        yield server


@pytest.fixture(scope="module")
def served_then(released, released_repository):
    with released.serve("--repository", released_repository) as server:
        yield server


def call(method, url, body=None):
    with urlopen(Request(url, body and json.dumps(body).encode(), method=method)) as reply:
        return json.loads(reply.read() or "null")


def key_paths(value, path=""):
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))
    return {path}


def test_a_repository_gives_the_same_answers(served_then, served_today, photo):
    then, now = (boxcar.Client(each["url"]).detect(photo) for each in (served_then, served_today))
    assert now.to_dict() == then.to_dict()
    assert list(now.labels) == ["red"]


def test_a_repository_still_reads_heic(served_today, photo, tmp_path):
    pillow_heif.from_pillow(Image.open(photo)).save(tmp_path / "photo.heic", chroma=444)
    assert list(boxcar.Client(served_today["url"]).detect(tmp_path / "photo.heic").labels) == [
        "red"
    ]


def test_a_repository_rolls_back(today, repository):
    manifest = today.json("rollback", "detect", "--repository", repository)
    assert (manifest["version"], manifest["defaults"]["confidence"]) == (1, 0.5)


def test_a_repository_takes_a_new_version_and_returns_to_its_own(today, repository, tiny_model):
    assert today.json("build", tiny_model, "--repository", repository)["version"] == 3
    versions = [today.json("rollback", "detect", "--repository", repository) for _ in range(2)]
    assert [manifest["version"] for manifest in versions] == [2, 1]


def test_one_command_upgrades_the_step_code(today, repository):
    def old_code():
        return list(repository.rglob("steps/admission.py"))

    assert old_code()
    assert today.json("upgrade", "--repository", repository)["upgraded"] == {"detect": [1, 2]}
    assert not old_code()
    assert "is up to date" in today.run("upgrade", "--repository", repository).stdout
    assert today.json("rollback", "detect", "--repository", repository)["version"] == 1


def test_a_streams_file_and_its_overlay(released, today, released_repository, tmp_path):
    (tmp_path / "streams.yaml").write_text(STREAMS, encoding="utf-8")
    flags = ("--repository", released_repository, "--streams", tmp_path / "streams.yaml")
    with released.serve(*flags) as server:
        streams = f"{server['gateway_url']}/streams"
        call("PUT", f"{streams}/door", {"source": "rtsp://u:p@127.0.0.1:9/door", "metadata": "é"})
        call("PUT", f"{streams}/yard", {"max_fps": 2})
        call("DELETE", f"{streams}/shed")
        then = call("GET", streams)
    with today.serve(*flags) as server:
        now = call("GET", f"{server['gateway_url']}/streams")
    assert [stream["id"] for stream in now] == ["gate", "yard", "door"]
    assert key_paths(then) <= key_paths(now)
    for before, after in zip(then, now, strict=True):
        del before["status"]
        before["source"] = before["source"].rpartition("/")[0] + "/***"  # a path is not shown
        assert {key: after[key] for key in before} == before


def test_an_event_keeps_its_fields(today, released_repository, video, redis, tmp_path):
    (tmp_path / "streams.yaml").write_text(f"- {{id: clip, source: {json.dumps(str(video))}}}")
    flags = ("--streams", tmp_path / "streams.yaml", "--redis", redis.url)
    with today.serve("--repository", released_repository, *flags):
        deadline = time.monotonic() + 60
        while not redis.events("clip") and time.monotonic() < deadline:
            time.sleep(0.1)
    event = redis.events("clip")[0]
    fields = "schema_version stream frame captured_at position model model_version width height"
    assert {*fields.split(), "detections", "metadata"} <= event.keys()
    assert {"label", "class_id", "score", "box"} <= event["detections"][0].keys()
    assert event["schema_version"] == 1


def test_a_journal_resumes(released, today, served_then, served_today, photo, video, tmp_path):
    def detect(install, server, name, *inputs):
        outputs = [f"--{kind}={name}.{kind}" for kind in ("jsonl", "csv", "coco")]
        flags = ("--url", server["url"], "--resume", *outputs)
        return install.run("detect", *inputs, *flags, cwd=tmp_path)

    later = shutil.copy(photo, tmp_path / "later.png")
    detect(released, served_then, "whole", photo, video, later)
    detect(released, served_then, "part", photo, video)
    assert "21 done earlier" in detect(today, served_today, "part", photo, video, later).stderr
    for kind in ("jsonl", "csv", "coco"):
        assert (tmp_path / f"part.{kind}").read_text() == (tmp_path / f"whole.{kind}").read_text()


def test_a_probe_baseline_is_checked(released, today, served_then, served_today, tmp_path):
    quick, baseline = ("--seconds=0.5", "--no-curl"), tmp_path / "baseline.json"
    then = released.json("probe", "--url", served_then["url"], *quick, "--save-baseline", baseline)
    check = ("--check", baseline, "--tolerance=1000")
    now = today.json("probe", "--url", served_today["url"], *quick, *check)
    assert [each["rung"] for each in now["check"]["findings"]] == ["blank model", "blank ensemble"]
    assert key_paths(then) <= key_paths(now)


def test_a_bench_report_keeps_its_fields_and_its_command(
    released, today, tiny_model, photo, tmp_path
):
    """Nothing reads a report back but users' own programs, and they run its `serve` line."""
    flags = [tiny_model, "--images", photo, "--seconds=0.2", "--backend=onnxruntime"]
    flags += ["--batching=on", "--protocol=http", "--concurrency=2"]
    then = released.json("bench", *flags, "--output", tmp_path / "then")
    now = today.json("bench", *flags, "--output", tmp_path / "now")
    assert key_paths(then) <= key_paths(now)
    assert now["format_version"] == then["format_version"]
    with today.serve(*shlex.split(then["serve"])[2:]) as server:
        assert len(boxcar.Client(server["url"]).detect(photo)) == 2


def test_a_released_client_talks_to_todays_server(released, today, tiny_model, photo):
    with today.serve(tiny_model, "--backend=onnxruntime") as server:
        then, now = (
            each.json("detect", photo, "--url", server["url"]) for each in (released, today)
        )
    assert then == now
