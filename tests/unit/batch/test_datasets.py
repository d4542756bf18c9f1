"""Reading COCO files and YOLO labels."""

import pytest

from boxcar.batch.evaluate.run import read_dataset
from boxcar.core.errors import FileError

from tests.support.datasets import write_dataset
from tests.support.project import replace_in


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path)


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
def test_lines_that_may_be_keypoints_or_an_outline(config, said, data):
    with pytest.raises(FileError, match=said):
        truths_of(data, f"{BOX} .4 .45 .6 .55", config)
