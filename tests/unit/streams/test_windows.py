"""Choosing the part of a frame to detect, and merging its answer with the last one."""

import numpy as np
import pytest

from boxcar import Detections
from boxcar.core.geometry import Bounds, Resize
from boxcar.core.options import Options
from boxcar.streams.windows import Window

RESIZE, SIZE = Resize("letterbox", 640, 640, rectangular=True), (1280, 720)
PARKED, WALKER = [1000, 400, 1200, 600, 0.9, 2], [200, 200, 300, 500, 0.8, 0]


def objects(*rows):
    table = np.array(rows, np.float32).reshape(-1, 6)
    ids = table[:, 5].astype(np.int32)
    return Detections(table[:, :4], table[:, 4], ids, ids.astype(str).astype(object), SIZE)


def window(moved, *before):
    return Window.around(tuple(np.divide(moved, SIZE * 2)), objects(*before), RESIZE), before


def merged(own, *found):
    answer = own[0].merged(objects(*own[1]), objects(*found), Options())
    return None if answer is None else answer.boxes.tolist()


def test_a_window_holds_all_of_an_object_of_which_only_a_hand_moved():
    assert window([280, 300, 320, 340], WALKER, PARKED)[0].bounds == Bounds(32, 64, 192, 288)


def test_a_window_that_saves_little_is_not_used():
    assert window([600, 300, 640, 340], [10, 10, 1270, 710, 0.5, 60])[0] is None


def test_objects_that_moved_are_replaced_and_the_others_are_kept_best_first():
    own, step = window([200, 200, 320, 500], WALKER, PARKED), [220, 200, 320, 500, 0.95, 0]
    assert merged(own, step) == [step[:4], PARKED[:4]]
    assert merged(own) == [PARKED[:4]]


def test_an_object_at_the_edge_of_what_moved_is_neither_lost_nor_doubled():
    beside = [202, 200, 302, 500, 0.8, 0]
    assert merged(window([301, 300, 330, 340], WALKER), beside) == [beside[:4]]
    assert merged(window([301, 300, 330, 340], beside), WALKER) == [WALKER[:4]]


def test_an_object_whose_class_changes_at_that_edge_is_neither_lost_nor_doubled():
    beside = [202, 200, 302, 500, 0.8, 7]
    assert merged(window([301, 300, 330, 340], WALKER), beside) == [beside[:4]]
    assert merged(window([301, 300, 330, 340], beside), WALKER) == [WALKER[:4]]


def test_an_object_that_was_hidden_comes_back_without_moving():
    bag = [304, 300, 340, 360, 0.7, 24]
    assert merged(window(WALKER[:4], WALKER), WALKER, bag) == [WALKER[:4], bag[:4]]


def test_an_answer_that_max_detections_would_cut_needs_the_whole_frame():
    own, _ = window(WALKER[:4], PARKED)
    assert own.merged(objects(PARKED), objects(WALKER), Options(max_detections=2)) is None
    assert len(own.merged(objects(PARKED), objects(WALKER), Options(max_detections=3))) == 2


def test_the_cut_piece_of_a_still_object_does_not_replace_it():
    bench = [340, 400, 700, 500, 0.7, 13]
    own = window([200, 200, 300, 500], WALKER, bench)
    assert merged(own, WALKER, [340, 400, 384, 500, 0.6, 13]) == [WALKER[:4], bench[:4]]


def test_a_new_object_that_is_larger_than_the_window_needs_the_whole_frame():
    own = window([600, 300, 640, 340])
    right = own[0].bounds.right * 2
    assert merged(own, [590, 290, right, 400, 0.6, 5]) is None
    assert merged(own, [590, 290, right, 400, 0.15, 5]) == []


def test_an_object_that_came_after_the_window_was_chosen_is_not_lost():
    chosen, _ = window([280, 300, 320, 340])
    assert merged((chosen, [[100, 0, 300, 700, 0.8, 0]])) is None


def test_the_frames_own_edge_cuts_nothing():
    entering = [0, 0, 60, 200, 0.7, 0]
    assert merged(window([0, 0, 60, 200]), entering) == [entering[:4]]


@pytest.mark.parametrize("canvas", [(640, 384), (384, 640), (640, 32)])
def test_any_window_lies_on_the_grid_and_holds_what_is_wanted(canvas):
    for corners in np.random.default_rng(0).integers(-50, 800, (300, 2, 2)):
        part = RESIZE.window(Bounds(*corners.ravel().tolist()), canvas)
        assert not np.mod(part, 32).any() and np.prod(part.size) >= 640 * 32
        assert min(part) >= 0 and part.right <= canvas[0] and part.bottom <= canvas[1]
        assert RESIZE.window(part, canvas) == part
        low, high = corners.clip(0, canvas)
        assert (low >= high).any() or ((part[:2] <= low) & (high <= part[2:])).all()
