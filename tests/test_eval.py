import json

import pytest
from PIL import Image

from boxcar.batch.evaluate.run import read_dataset
from boxcar.core.errors import FileError
from tests.support.in_process import error_line, run
from tests.support.project import replace_in, replaced
from tests.support.scenes import scene

# The detector finds the first two exactly, and misses the third.
BOXES = [(5, [64, 0, 64, 64]), (9, [128, 128, 64, 64]), (9, [0, 192, 64, 64]), (2, [0, 0, 9, 9])]
COCO = {
    "images": [{"id": 1, "file_name": "C:\\labelled\\a.png", "width": 256, "height": 256}],
    "categories": [{"id": 5, "name": "RED"}, {"id": 9, "name": "blue"}, {"id": 2, "name": "cat"}],
    "annotations": [{"image_id": "1", "category_id": c, "bbox": box} for c, box in BOXES],
}
YOLO = "2 .375 .125 .25 .25\r\n0 0,625 0,625 0,25 0,25\r\n\r\n"
YOLO += "0\t0 .75 .25 .75 .25 1 0 1\r\n1 .1 .1 .1 .1"


@pytest.fixture
def data(tmp_path):
    for folder in ("images/val", "labels/val"):
        (tmp_path / folder).mkdir(parents=True)
    scene().save(tmp_path / "images/val/a.png")
    (tmp_path / "coco.json").write_text(json.dumps(COCO), encoding="utf-8-sig")
    (tmp_path / "labels/val/a.txt").write_text(YOLO)
    (tmp_path / "data.yaml").write_text("names: [blue, cat, RED]")
    return tmp_path


@pytest.mark.parametrize("annotations", ["coco.json", "labels/val", "data.yaml"])
def test_known_ap(annotations, data, server):
    flags = [
        "--annotations",
        annotations,
        "--images=images/val",
        "--url",
        server.url,
        "--confidence=0.1",
    ]
    done = run("eval", *flags, "--json", "--plot=pr.png", cwd=data)
    (scores,) = json.loads(done.stdout)["models"]
    half = pytest.approx(100 * 51 / 101, abs=0.01)  # precision 1 at 51 of COCO's 101 recall points
    assert {name: each["AP"] for name, each in scores["by_class"].items()} == {
        "RED": 100,
        "blue": half,
    }
    assert (scores["AP"], scores["AP_medium"], scores["AP_large"]) == (75.25, 75.25, None)
    assert (scores["only_in_annotations"], scores["only_in_model"]) == (["cat"], ["green"])
    assert "left out: cat" in done.stderr
    assert Image.open(data / "pr.png").width > 500


def test_no_detections_and_no_shared_class(data, server):
    flags = ["--annotations=coco.json", "--images=images/val", "--url", server.url]
    assert (
        json.loads(run("eval", *flags, "--json", "--confidence=1", cwd=data).stdout)["models"][0][
            "AP"
        ]
        == 0
    )
    (data / "coco.json").write_text(replaced(replaced(json.dumps(COCO), "RED", "x"), "blue", "y"))
    assert "Build it with --labels" in error_line(run("eval", *flags, cwd=data))


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("coco.json", '"bbox"', '"box"', "entry 1 of annotations: it has no 'bbox'"),
        ("coco.json", '"category_id": 2', '"category_id": 3', "entry 4 .* not among"),
        ("coco.json", "a.png", "b.png", "1 of 1 annotated images are missing"),
        ("coco.json", "}]}", "", "not valid JSON"),
        ("labels/val/a.txt", ".375", "96", "line 1: .* not pixels"),
        ("labels/val/a.txt", "1 .1 .1", "7 .1 .1", "line 5: class 7 has no name"),
    ],
)
def test_bad_annotations(file, old, new, said, data):
    replace_in(data / file, old, new)
    with pytest.raises(FileError, match=said):
        read_dataset(data / file.removesuffix("/a.txt"), data / "images/val", None, [])


def test_reference_ap_and_comparing_two_models(trained_server, shared):
    coco = shared / "data/coco"
    flags = [
        "--annotations",
        coco / "instances.json",
        "--images",
        coco / "images",
        "--url",
        trained_server.url,
    ]
    table = run("eval", *flags, "--model=nano_v8", "--model=yolox_nano").stdout
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines()[-6:]}
    expected = {"AP": (31.67, 30.43), "AP50": (46.83, 47.22), "AP75": (33.78, 32.45)}
    for name, (first, second) in expected.items():
        assert [float(cell) for cell in rows[name]] == pytest.approx(
            [first, second, second - first], abs=0.3
        )


BOX = "0 .5 .5 .4 .2"


def truths_of(data, line, config):
    (data / "labels/val/a.txt").write_text(line)
    (data / "data.yaml").unlink()
    if config is not None:
        (data / "data.yaml").write_text(f"names: [person]\n{config}")
    return (
        read_dataset(data / "labels/val", data / "images/val", None, ["person"]).samples[0].truths
    )


@pytest.mark.parametrize(
    ("keypoints", "config"),
    [
        (".4 .45 .6 .55", "kpt_shape: [2, 2]"),
        (".4 .45 2 0 0 0", "kpt_shape: [2, 3]  # x, y, visibility"),
        (".4 .45 2 .6 .55 1", None),
        (".4 .45 1", ""),
    ],
)
def test_keypoints_after_a_box_are_not_an_outline(keypoints, config, data):
    (truth,) = truths_of(data, f"{BOX} {keypoints}", config)
    assert truth.box == pytest.approx((0.3, 0.4, 0.4, 0.2))


@pytest.mark.parametrize(
    ("config", "said"),
    [(None, "could be a box with keypoints, or an outline"), ("kpt_shape: [17, 3]", "asks for 51")],
)
def test_keypoints_that_cannot_be_told_apart(config, said, data):
    with pytest.raises(FileError, match=said):
        truths_of(data, f"{BOX} .4 .45 .6 .55", config)
