"""Every row of the reference folder's table of awkward files, with trained weights."""

import json

import pytest

import boxcar

from tests.support.in_process import detect as detect_in_process
from tests.support.in_process import error_line, run


@pytest.fixture
def awkward(shared):
    return shared / "data/awkward"


@pytest.fixture
def detect(trained_server, awkward):
    def records_of(name):
        flags = ("--url", trained_server.url, "--model=nano_v8", "--json")
        return json.loads(run("detect", awkward / name, *flags).stdout)

    return records_of


def has_a_person(record):
    return "person" in [found["label"] for found in record["detections"]]


@pytest.mark.parametrize(("name", "frames"), [("latin1_title.avi", 10), ("card", 30)])
def test_every_frame_is_read(name, frames, detect):
    assert ["detections" in record for record in detect(name)] == [True] * frames


def test_anamorphic(detect):
    found = [(r["width"], r["height"], has_a_person(r)) for r in detect("anamorphic.mp4")]
    assert found == [(768, 432, True)] * 20


@pytest.mark.parametrize(
    ("name", "frames", "said"),
    [("one_bad_frame.mp4", 39, "1 of 40 frames lost"), ("cut_in_half.mkv", 10, "cut short")],
)
def test_a_loss_is_reported(name, frames, said, detect):
    *records, failure = detect(name)
    assert len(records) == frames
    assert said in failure["error"]


@pytest.mark.parametrize("name", ["thermal_counts.tif", "thermal_kelvin.tif"])
def test_thermal_pictures(name, detect):
    assert has_a_person(detect(name)[0])


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["plain", "pose_xy", "pose_xyv"])
def test_pose_labels(kind, awkward, trained_server):
    folder = awkward / "pose_labels"
    flags = ("--url", trained_server.url, "--model=nano_v8", "--json")
    done = run("eval", "--annotations", folder / kind, "--images", folder / "images", *flags)
    assert json.loads(done.stdout)["models"][0]["AP"] == 100


@pytest.mark.thorough
def test_merged_names(awkward, shared, tmp_path):
    names = awkward / "merged_names.txt"
    boxcar.build(shared / "models/nano_v8.onnx", tmp_path, labels=names, backend="onnxruntime")
    photo = (shared / "data/coco/images/000000017627.jpg").read_bytes()
    assert list(detect_in_process(tmp_path, photo, confidence=0.5).labels).count("car") == 6


@pytest.mark.thorough
def test_gbk_names(awkward, shared):
    done = run("inspect", shared / "models/nano_v8.onnx", "--labels", awkward / "gbk_names.yaml")
    assert "Save it as UTF-8" in error_line(done)


@pytest.mark.thorough
def test_a_crowd_loses_no_object(shared, awkward, tmp_path):
    root = boxcar.build(shared / "models/yolo11n.onnx", tmp_path, backend="onnxruntime")
    found = detect_in_process(root, (awkward / "car_park.png").read_bytes())
    places = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2 // (640 / 13)
    assert len(set(map(tuple, places))) == 169
