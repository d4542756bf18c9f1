import math
import tracemalloc

import cv2
import numpy as np
import pytest
from faster_coco_eval.core import mask as coco_mask

import boxcar
from boxcar.core import rle
from boxcar.core.agreement import agreement
from boxcar.core.candidates import Candidates, Prototypes
from boxcar.core.detections import detections_from
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.steps.postprocess import Postprocessor
from boxcar.vision.tasks.registry import TASKS

from tests.support.scenes import scene

SAME = Geometry(1, 1, 0, 0, 256, 256)


def candidates_of(rows):
    return rows if isinstance(rows, Candidates) else Candidates(np.float32(rows))


def found_in(task, rows, geometry=SAME, labels=("a", "b"), **options):
    tensors = Postprocessor(task, True, labels)(candidates_of(rows), geometry, Options(**options))
    return detections_from(tensors, "test")


def counts_of(mask):
    counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts


@pytest.mark.parametrize("seed", range(40))
def test_rle_is_cocos(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(1, 900, 2).tolist()
    coarse = random.random(random.integers(1, 9, 2)) < random.choice([0, 0.3, 0.8, 1])
    mask = cv2.resize(np.uint8(coarse), (width, height), interpolation=cv2.INTER_NEAREST) > 0
    counts = counts_of(mask)
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False, append=False))
    assert rle.encoded(edges, (width, height)).decode() == counts
    assert rle.area_of(counts) == mask.sum()
    part, left, top = rle.cropped(counts, height)
    assert np.array_equal(part, mask[top : top + len(part), left : left + part.shape[1]])
    assert part.sum() == mask.sum()
    larger = np.pad(mask, ((3, 0), (5, 2)))
    assert rle.moved(counts, height, 5, 3, larger.shape[::-1]) == counts_of(larger)


def with_masks(boxes, planes, side=128):
    rows = [[*box, 0.9, 0, 1, 0.5] for box in boxes]
    return Candidates(np.float32(rows), Prototypes.of(np.float32(planes), side, side))


@pytest.mark.parametrize("seed", range(30))
def test_a_mask_is_the_enlarged_logits_within_its_box(seed):
    random = np.random.default_rng(seed)
    width, height = random.choice([3, 20, 100, 700], 2).tolist()
    planes = random.normal(size=(2, 32, 32)).astype(np.float32)
    box = [0, 0, 128, 128] if seed % 3 == 0 else np.sort(random.uniform(0, 128, (2, 2)), 0).ravel()
    geometry = Geometry(128 / width, 128 / height, 0, 0, width, height)
    found = found_in("segment", with_masks([box], planes), geometry)
    x1, y1, x2, y2 = map(math.ceil, found.boxes[0])
    logits = cv2.resize(planes[0] + planes[1] / 2, (width, height))
    expected = np.zeros((height, width), bool)
    expected[y1:y2, x1:x2] = logits[y1:y2, x1:x2] > 0
    assert not ((found.mask(0) != expected) & (abs(logits) > 1e-3)).any()
    assert found.masks[0] == counts_of(found.mask(0))


def test_300_masks_of_12_megapixels_take_little_memory():
    y, x = np.mgrid[-1:1:160j, -1:1:160j]
    planes = np.float32([0.7 - x**2 - y**2, 0 * x])
    candidates = with_masks([[0, 0, 640, 640]] * 300, planes, 640)
    tracemalloc.start()
    found = found_in("segment", candidates, Geometry(0.16, 0.16, 0, 80, 4000, 3000), iou=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 300 and found.mask(299)[1500, 2000]
    assert peak < 32e6


def test_masks_as_polygons_slices_and_supervision():
    planes = np.full((2, 32, 32), -1, np.float32)
    planes[:, 2:6, 2:10] = planes[:, 20:24, 4:8] = 1
    found = found_in(
        "segment", with_masks([[0, 0, 128, 128]], planes), Geometry(1, 1, 0, 0, 128, 128)
    )
    bounds = sorted(cv2.boundingRect(outline) for outline in found.polygons(0))
    assert bounds == [(8, 8, 32, 16), (16, 80, 16, 16)]
    assert np.array_equal(found[[0, 0]].to_supervision().mask, [found.mask(0)] * 2)
    assert found.to_coco(1)[0]["segmentation"] == {"size": [128, 128], "counts": found.masks[0]}
    drawn = found.draw(np.zeros((256, 256, 3), np.uint8))
    assert drawn[170, 40].any() and not drawn[120, 120].any()
    with pytest.raises(boxcar.UsageError, match="no masks"):
        found_in("detect", [[0, 0, 9, 9, 0.9, 0]]).mask(0)


def test_keypoints_are_clipped_and_only_sure_limbs_are_drawn():
    points = np.tile([30.0, 200, 0.1], (17, 1))
    points[[5, 7, 9]] = [(100, 100, 0.9), (200, 100, 0.9), (200, 300, 0.2)]
    found = found_in("pose", [[20, 20, 250, 250, 0.9, 0, *points.ravel()]])
    assert found.keypoints[0, 9].tolist() == pytest.approx([200, 256, 0.2])
    changed = (found.draw(scene(squares=[])) != 90).any(axis=2)
    assert changed[100, 150] and not changed[180, 200] and not changed[200, 30]
    assert found.to_coco(1)[0]["num_keypoints"] == 2
    assert found[:0].keypoints.shape == (0, 17, 3)
    assert np.array_equal(found.to_supervision().data["keypoints"], found.keypoints)


def ship(x, y, angle=math.pi / 4, score=0.9, class_id=0):
    return [x - 50, y - 4, x + 50, y + 4, score, class_id, angle]


def test_rotated_nms():
    alongside, crossing, again = (
        ship(110, 90),
        ship(100, 100, -math.pi / 4),
        ship(101, 101, score=0.8),
    )
    assert len(found_in("oriented", [ship(100, 100), alongside, crossing, again], iou=0.5)) == 3
    two_classes = [ship(100, 100), ship(100, 100, class_id=1)]
    assert len(found_in("oriented", two_classes)) == 2
    assert len(found_in("oriented", two_classes, agnostic_nms=True)) == 1
    assert len(found_in("oriented", two_classes, labels=("a", "a"))) == 1


def test_corners_are_not_clipped_but_their_hull_is():
    found = found_in("oriented", [ship(10, 100, angle=0), ship(-200, 100)])
    assert found.corners.tolist() == [[[-40, 96], [60, 96], [60, 104], [-40, 104]]]
    assert found.boxes.tolist() == [[0, 96, 60, 104]]
    assert np.array_equal(found.to_supervision().data["xyxyxyxy"], found.corners)


@pytest.mark.parametrize(
    ("task", "right", "wrong"),
    [
        ("oriented", [ship(99, 99)], [ship(99, 99, angle=1)]),
        ("pose", [[0, 0, 50, 50, 0.9, 0, 9, 9, 1]], [[0, 0, 50, 50, 0.9, 0, 30, 9, 1]]),
        (
            "segment",
            *(with_masks([[0, 0, 99, 99]], np.full((2, 32, 32), sign)) for sign in (1, -1)),
        ),
    ],
)
def test_agreement_sees_a_wrong_shape_in_a_right_box(task, right, wrong):
    right, wrong, likeness = candidates_of(right), candidates_of(wrong), TASKS[task].likeness
    assert agreement([(right, right)], 0.2, likeness) == pytest.approx(1, abs=1e-3)
    assert agreement([(right, wrong)], 0.2, likeness) < 0.5
