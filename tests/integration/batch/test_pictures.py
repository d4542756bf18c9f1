"""`boxcar detect`'s datasets, crops and blurring, and a camera as its input."""

import json
import signal
import subprocess

import numpy as np
import pytest
import yaml
from benchmarks.fixtures.cameras import PASSWORD
from benchmarks.fixtures.harness import BOXCAR
from benchmarks.fixtures.traffic import wait_for
from PIL import Image

from boxcar.vision.video.reader import open_video

from tests.support.in_process import error_line, run
from tests.support.project import contents
from tests.support.scenes import oriented, scene


@pytest.fixture
def detect(server, tmp_path):
    """Its folder has two pictures with one stem, one of them stored sideways."""
    (tmp_path / "in/sub").mkdir(parents=True)
    scene().save(tmp_path / "in/sub/a.png")
    (tmp_path / "in/a.jpg").write_bytes(oriented(scene(), 6, "JPEG", quality=100, subsampling=0))
    return lambda *arguments: run("detect", *arguments, "--url", server.url, cwd=tmp_path)


def test_a_yolo_dataset_has_upright_pictures_and_their_labels(detect, video, tmp_path):
    assert detect("in", video, "--dataset=out", "--every=10").returncode == 0
    description = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert description["names"] == {0: "red", 1: "green", 2: "blue"}
    pictures = sorted((tmp_path / "out" / description["train"]).iterdir())
    assert [path.name for path in pictures[2:]] == ["scene_000000.jpg", "scene_000010.jpg"]
    for path in pictures:
        assert Image.open(path).getpixel((96, 32))[0] > 200
        rows = np.loadtxt(tmp_path / f"out/labels/train/{path.stem}.txt")
        assert rows.tolist() == [[0, 0.375, 0.125, 0.25, 0.25], [2, 0.625, 0.625, 0.25, 0.25]]
    before = contents(tmp_path / "out")
    assert "not an empty folder" in error_line(detect("in", "--dataset=out"), 2)
    assert contents(tmp_path / "out") == before


def test_a_coco_dataset_counts_classes_from_1_and_resumes(detect, tmp_path):
    for inputs in ("in/sub", "in/sub in/sub/../sub/b.png"):
        flags = ("--dataset=out", "--dataset-format=coco", "--resume")
        assert detect(*inputs.split(), *flags).returncode == 0
        scene().save(tmp_path / "in/sub/b.png")
    coco = json.loads((tmp_path / "out/annotations/instances_train.json").read_text())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    assert names == {1: "red", 2: "green", 3: "blue"}
    assert [names[each["category_id"]] for each in coco["annotations"]] == ["red", "blue"] * 2
    assert [each["file_name"] for each in coco["images"]] == ["a.jpg", "b.jpg"]
    assert (tmp_path / "out/images/train/b.jpg").exists()


def test_a_blurred_object_is_hidden_in_every_picture(detect, tmp_path):
    pixels = np.array(scene())
    pixels[20:44:2, 84:108] = 255, 0, 0
    pixels[21:44:2, 84:108] = 150, 0, 0
    Image.fromarray(pixels).save(tmp_path / "striped.jpg", quality=100, subsampling=0)
    flags = ("--blur=RED", "--annotate=drawn", "--dataset=out", "--crops=crops")
    assert detect("striped.jpg", *flags).returncode == 0
    for path in ("drawn/striped.jpg", "out/images/train/striped.jpg"):
        stripes = np.array(Image.open(tmp_path / path), float)[24:40, 96, 0]
        assert abs(np.diff(stripes)).max() < 10
    assert list(contents(tmp_path / "crops")) == ["blue/striped-0.jpg"]
    assert Image.open(tmp_path / "crops/blue/striped-0.jpg").size == (64, 64)
    unseen = detect("in", "--blur=red", "--classes=blue", "--annotate=other")
    assert "could not be found" in error_line(unseen, 2)


def test_a_camera_is_read_until_a_signal(server, rtsp, video, tmp_path):
    out, flags = tmp_path / "r.jsonl", ["--url", server.url, "--annotate=drawn"]
    command = [*BOXCAR, "detect", rtsp.url("typed"), *flags, f"--jsonl={out}"]
    with (
        rtsp.camera("typed", video, 10),
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process,
    ):
        wait_for(lambda: out.exists() and out.read_text().count("\n") >= 5)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert process.returncode == 0, said
    assert {len(record["detections"]) for record in records} == {2}
    with open_video(str(tmp_path / "drawn/camera.mp4")) as drawn:
        assert len(list(drawn.recorded_frames())) == len(records)
    assert PASSWORD.partition("/")[0][:6] not in said + out.read_text()
