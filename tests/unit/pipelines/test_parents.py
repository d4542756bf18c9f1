"""Which object a part belongs to."""

from dataclasses import replace

import numpy as np
import pytest

from boxcar.core.contract import TensorSpec
from boxcar.core.detections import Detections
from boxcar.vision.parents import each_once, parents_of
from boxcar.vision.tasks.registry import with_shapes


def objects(*boxes):
    count, scores = len(boxes), np.linspace(0.9, 0.5, len(boxes), dtype=np.float32)
    ids, labels = np.zeros(count, np.int32), np.full(count, "it", object)
    return Detections(np.float32(boxes), scores, ids, labels, (640, 480))


@pytest.mark.parametrize(
    ("part", "owner", "other"),
    [
        ((480, 66, 514, 84), (432, 1, 535, 148), (0, 18, 514, 328)),  # the plate of the car behind
        ((130, 210, 170, 250), (100, 200, 200, 450), (110, 80, 195, 280)),  # a face in front
        ((180, 60, 220, 100), (160, 50, 240, 200), (40, 40, 230, 450)),  # one over a shoulder
        ((90, 60, 130, 100), (40, 40, 200, 450), (115, 50, 190, 200)),  # the other holds a piece
    ],
)
def test_a_part_goes_to_its_owner_whatever_their_order(part, owner, other):
    for row, found in enumerate([objects(owner, other), objects(other, owner)]):
        assert parents_of(np.float32([part]), found, [1 - row]).tolist() == [row]


def test_a_mask_outweighs_the_boxes():
    part, found = (
        np.float32([(130, 210, 170, 250)]),
        objects((100, 200, 200, 450), (110, 80, 195, 280)),
    )
    seen = objects((100, 260, 200, 450), (110, 80, 195, 258))
    masks = with_shapes(seen, [TensorSpec("masks", "STRING", (-1,))]).masks
    assert parents_of(part, replace(found, masks=masks), [0]).tolist() == [1]


def test_of_two_boxes_on_one_object_the_better_gets_the_part():
    twins = objects((100, 100, 400, 300), (105, 104, 398, 296))
    assert parents_of(np.float32([(220, 240, 280, 260)]), twins, [1]).tolist() == [0]


def test_a_part_in_a_margin_stays_with_the_object_whose_crop_gave_it():
    found = objects((0, 0, 50, 50), (100, 100, 200, 200))
    assert parents_of(np.float32([(130, 70, 170, 100)]), found, [1]).tolist() == [1]


def test_a_part_that_a_crop_has_cut_is_given_once_and_whole():
    parts = objects((480, 66, 500, 84), (481, 65, 535, 85), (490, 70, 500, 80))
    assert each_once(parts, np.array([0, 1, 1])).tolist() == [1, 2]
