"""What `--dataset` writes is what was found, and `eval` reads it back whole."""

import json

import cv2
import numpy as np
import pytest
import yaml
from faster_coco_eval.core import mask as coco_mask
from PIL import Image

from boxcar.batch.detect.dataset import Dataset
from boxcar.batch.detect.record import Record
from boxcar.batch.evaluate.run import read_dataset
from boxcar.build.annotations.scoring import score
from boxcar.core.detections import Detections
from boxcar.vision.tasks.registry import TASKS

from tests.support.scenes import encoded

SIZE, COUNT, LABELS = (203, 151), 6, ["person", "other"]


def blobs(random):
    """Masks with holes, islands in the holes, thin parts and pieces on the picture's edge."""
    coarse = random.random((COUNT, 9, 12))
    return np.array(
        [cv2.resize(each, SIZE, interpolation=cv2.INTER_CUBIC) > 0.5 for each in coarse]
    )


def rle_of(mask):
    counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts


def made_up(task, seed):
    """Objects that often reach past the picture's edge."""
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform(0, SIZE, (COUNT, 2)), random.uniform(20, 220, (COUNT, 2))
    boxes, own = np.hstack([centres - sizes / 2, centres + sizes / 2]), {}
    if task == "segment":
        masks = blobs(random)
        own["masks"] = np.array(list(map(rle_of, masks)), object)
    elif task == "pose":
        places = centres[:, None] + sizes[:, None] * random.uniform(-0.5, 0.5, (COUNT, 17, 2))
        points = np.dstack([places.clip(0, SIZE), random.random((COUNT, 17))])
        own["keypoints"] = np.float32(points)
    elif task == "oriented":
        turned = zip(centres.tolist(), sizes.tolist(), random.uniform(0, 180, COUNT), strict=True)
        own["corners"] = corners = np.array([cv2.boxPoints(each) for each in turned])
        boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    ids = random.integers(0, 2, COUNT).astype(np.int32)
    scores, labels = np.linspace(0.9, 0.4, COUNT, dtype=np.float32), np.array(LABELS, object)[ids]
    return Detections(np.float32(boxes.clip(0, SIZE * 2)), scores, ids, labels, SIZE, **own)


def written(folder, form, found, labels=LABELS):
    dataset = Dataset(folder, form, labels, ())
    picture = dataset.add("a.png", encoded(Image.new("RGB", SIZE)), found)
    dataset.finish(lambda: [Record("a.png", picture=picture, **found.to_dict())])
    return folder / "data.yaml" if form == "yolo" else next((folder / "annotations").iterdir())


def lines_in(folder):
    text = (folder / "labels/train/a.txt").read_text()
    return [np.array(line.split()[1:], float) for line in text.splitlines()]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", ["yolo", "coco"])
@pytest.mark.parametrize("task", TASKS)
def test_a_model_gets_full_marks_on_its_own_export(task, form, seed, tmp_path):
    found = made_up(task, seed)
    dataset = read_dataset(written(tmp_path, form, found), tmp_path / "images/train", None, [])
    assert len(dataset.objects) == COUNT
    names = {name: name for name in LABELS}
    assert score(dataset, [found], names, TASKS[task]).overall["AP"] == 100


@pytest.mark.parametrize("seed", range(5))
def test_an_outline_gives_its_mask_to_both_kinds_of_reader(seed, tmp_path):
    found = made_up("segment", seed)
    written(tmp_path, "yolo", found)
    for index, numbers in enumerate(lines_in(tmp_path)):
        mask, points = found.mask(index), numbers.reshape(-1, 2) * SIZE
        by_centres = coco_mask.decode(coco_mask.frPyObjects([points.ravel().tolist()], *SIZE[::-1]))
        rounded_down = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [points.astype(np.int32)], 1)
        assert (by_centres[..., 0] != mask).sum() < 0.002 * mask.sum()
        # This reader also draws the bridges between pieces.
        assert rounded_down[mask].all() and rounded_down[~mask].sum() < 0.02 * mask.sum()


def test_an_empty_mask_gets_no_label(tmp_path):
    found = made_up("segment", 0)
    found.masks[0] = rle_of(np.zeros(SIZE[::-1]))
    written(tmp_path, "yolo", found)
    assert len(lines_in(tmp_path)) == COUNT - 1


def test_a_keypoint_outside_the_picture_is_not_labelled(tmp_path):
    found = made_up("pose", 0)[0]
    found.keypoints[0, :3] = [(0, 50, 0.9), (50, SIZE[1], 0.9), (50, 50, 0.9)]
    written(tmp_path / "y", "yolo", found)
    assert lines_in(tmp_path / "y")[0][4:13].tolist() == pytest.approx(
        [0] * 6 + [50 / SIZE[0], 50 / SIZE[1], 2], abs=1e-6
    )
    stored = json.loads(written(tmp_path / "c", "coco", found).read_text())
    assert stored["annotations"][0]["keypoints"][:9] == [0] * 6 + [50, 50, 2]
    assert stored["categories"][0]["keypoints"][1] == "left_eye"


@pytest.mark.parametrize(
    ("points", "label", "mirrored"),
    [
        (17, "person", [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]),
        (5, "face", [1, 0, 2, 4, 3]),
        (17, "horse", None),
        (4, "person", None),
    ],
)
def test_flip_idx_is_given_only_for_known_points(points, label, mirrored, tmp_path):
    found = made_up("pose", 0)
    found = Detections(**vars(found) | {"keypoints": found.keypoints[:, :points]})
    described = yaml.safe_load(written(tmp_path, "yolo", found, [label, "other"]).read_text())
    assert (described["kpt_shape"], described.get("flip_idx")) == ([points, 3], mirrored)
