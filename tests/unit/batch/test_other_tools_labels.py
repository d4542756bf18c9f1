"""Annotations in the forms that CVAT, Label Studio, Roboflow and Ultralytics write."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from boxcar.batch.evaluate.run import options_for, read_dataset
from boxcar.build.annotations.scoring import score
from boxcar.core import rle
from boxcar.core.detections import Detections
from boxcar.core.errors import FileError
from boxcar.vision.tasks.registry import TASKS

SIDE = 100
# The detector finds two objects. The better one is often annotated with only a box.
BOXES = np.float32([[60, 60, 90, 90], [10, 20, 50, 40]])
ONLY_A_BOX = {"bbox": [60, 60, 30, 30], "segmentation": [], "iscrowd": 0}
BOX, POINTS = {"bbox": [10, 20, 40, 20]}, [15, 25, 2, 45, 35, 2]
RUNS = [10 * SIDE + 20, *[20, 80] * 39, 20, 50 * SIDE + 60]
TURNED = cv2.boxPoints(((30, 30), (40, 20), 30))
CVAT = {"occluded": False}


def mask_of(box):
    x1, y1, x2, y2 = map(int, box)
    edges = [x * SIDE + y for x in range(x1, x2) for y in (y1, y2)]
    return rle.encoded(edges, (SIDE, SIDE)).decode()


def found_by(task, boxes=BOXES):
    own = {
        "segment": {"masks": np.array(list(map(mask_of, boxes)), object)},
        "pose": {"keypoints": np.float32([[(70, 70, 1)] * 2, [(15, 25, 1), (45, 35, 1)]])},
        "oriented": {"corners": np.float32([cv2.boxPoints(((75, 75), (30, 30), 0)), TURNED])},
    }.get(task, {})
    count = len(boxes)
    scores, labels = np.linspace(0.9, 0.5, count, dtype=np.float32), np.full(count, "a", object)
    return Detections(boxes, scores, np.zeros(count, np.int32), labels, (SIDE, SIDE), **own)


@pytest.fixture
def folder(tmp_path):
    Image.new("RGB", (SIDE, SIDE)).save(tmp_path / "a.png")
    return tmp_path


def coco(folder, annotations):
    stored = {
        "images": [{"id": 0, "file_name": "/data/upload/1/a.png", "width": None, "height": None}],
        # Roboflow's first category stands for the dataset. Label Studio's last is for keypoints.
        "categories": [
            {"id": 0, "name": "a"},
            {"id": 1, "name": "a"},
            {"id": 2, "name": "default"},
        ],
        "annotations": [{"image_id": 0, "category_id": 1, **each} for each in annotations],
    }
    (folder / "a.json").write_text(json.dumps(stored))
    return read_dataset(folder / "a.json", folder, None, [])


def ap(dataset, task, boxes=BOXES):
    return score(dataset, [found_by(task, boxes)], {"a": "a"}, TASKS[task]).overall["AP"]


COCO_FORMS = {
    "a polygon": ("segment", [BOX | {"segmentation": [[10, 20, 50, 20, 50, 40, 10, 40]]}]),
    "a polygon with no box": ("segment", [{"segmentation": [[10, 20, 50, 20, 50, 40, 10, 40]]}]),
    "Roboflow's mask": (
        "segment",
        [BOX | {"segmentation": {"size": [SIDE, SIDE], "counts": mask_of(BOXES[1])}}],
    ),
    "CVAT's mask, which it calls a crowd": (
        "segment",
        [
            {
                "segmentation": {"size": [SIDE, SIDE], "counts": RUNS},
                "iscrowd": 1,
                "attributes": CVAT,
            }
        ],
    ),
    "CVAT's rotated box": ("oriented", [BOX | {"attributes": CVAT | {"rotation": 30.0}}]),
    "four corners": ("oriented", [BOX | {"segmentation": [TURNED.ravel().tolist()]}]),
    "keypoints": ("pose", [BOX | {"keypoints": POINTS}]),
    "Label Studio's keypoints": (
        "pose",
        [BOX, {"bbox": [15, 25, 30, 10], "keypoints": POINTS, "category_id": 2}],
    ),
}


@pytest.mark.parametrize("form", COCO_FORMS)
def test_coco_forms_beside_an_object_with_only_a_box(form, folder):
    task, annotations = COCO_FORMS[form]
    dataset = coco(folder, [ONLY_A_BOX | {"keypoints": []}, *annotations])
    assert len(dataset.objects) == 2
    assert ap(dataset, task) == 100
    assert task == "oriented" or ap(dataset, "detect") == 100


def test_a_real_crowd_stays_one(folder):
    crowd = BOX | {"segmentation": {"size": [SIDE, SIDE], "counts": RUNS}, "iscrowd": 1}
    assert len(coco(folder, [ONLY_A_BOX, crowd]).objects) == 1


def test_a_box_that_overhangs_is_clipped_as_a_detection_is(folder):
    dataset = coco(folder, [{"bbox": [-30, 80, 60, 60]}])
    assert ap(dataset, "detect", np.float32([[0, 80, 30, 100]])) == 100


@pytest.mark.parametrize(("count", "limit", "scored"), [(100, 300, 100), (400, 1200, 1200)])
def test_as_many_objects_are_scored_as_an_image_has(count, limit, scored, folder):
    places = 5 * np.column_stack(np.divmod(np.arange(count), 20))
    dataset = coco(folder, [{"bbox": [*place, 4, 4]} for place in places.tolist()])
    found = found_by("detect", np.float32(np.hstack([places, places + 4])))
    scores = score(dataset, [found], {"a": "a"}, TASKS["detect"])
    assert (scores.overall["AP"], scores.max_scored) == (100, scored)
    assert options_for(dataset, {})["max_detections"] == limit


def yolo(folder, lines, config=None):
    (folder / "a.txt").write_text("\n".join(lines))
    (folder / ("data.yaml" if config else "classes.txt")).write_text(config or "a")
    return read_dataset(folder, folder, None, [])


CORNERS = " ".join(map(str, (TURNED / SIDE).ravel()))
YOLO_FORMS = {
    "detect": (["0 .75 .75 .3 .3", "0 .3 .3 .4 .2"], None),
    "segment": (["0 .6 .6 .9 .6 .9 .9 .6 .9", "0 .1 .2 .5 .2 .5 .4 .3 .4 .1 .4"], None),
    "oriented": (["0 .6 .6 .9 .6 .9 .9 .6 .9", f"0 {CORNERS}"], None),
    "pose": (
        ["0 .75 .75 .3 .3 .9 .9 0.02 0 0 0", "0 .3 .3 .4 .2 .15 .25 0.97 .45 .35 2"],
        "names: [a]\nkpt_shape: [2, 3]",
    ),
}


@pytest.mark.parametrize("end", ["", " 0.87", " 12", " 0.87 12"], ids=repr)
@pytest.mark.parametrize("task", YOLO_FORMS)
def test_yolo_lines_with_a_confidence_or_a_track(task, end, folder):
    lines, config = YOLO_FORMS[task]
    assert ap(yolo(folder, [line + end for line in lines], config), task) == 100


def test_small_rotated_boxes_are_not_taken_for_keypoints(folder):
    (truth,) = yolo(folder, ["0 .8 .8 .85 .82 .84 .86 .79 .84"]).objects
    assert truth.box == pytest.approx((0.79, 0.8, 0.06, 0.06))


def test_predicted_keypoints_are_not_taken_for_an_outline(folder):
    with pytest.raises(FileError, match="kpt_shape"):
        yolo(folder, ["0 .3 .3 .4 .2 .15 .25 0.97 .45 .35 0.8 .3 .3 0.9"])
