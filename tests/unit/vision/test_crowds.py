"""No object is lost because an image has many."""

import numpy as np
import pytest

from boxcar.core.candidates import Candidates
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.steps.postprocess import Postprocessor
from boxcar.vision.tasks import oriented

SIDE = 4000


def crowd(task, objects=1200, copies=4):
    """Each object on a grid, with near copies of it that score just after it."""
    places = 50 * np.column_stack(np.divmod(np.arange(objects), 60)).repeat(copies, axis=0)
    corners = places + np.tile(np.arange(copies), objects)[:, None] / 4
    scores, zeros = np.linspace(0.9, 0.3, len(places)), np.zeros(len(places))
    columns = [corners, corners + 40, scores, zeros, *[zeros] * (task == "oriented")]
    return np.column_stack(columns).astype(np.float32)


def boxes_in(task, rows, **options):
    postprocess = Postprocessor(task, True, ["thing"])
    return postprocess(Candidates(rows), Geometry(1, 1, 0, 0, SIDE, SIDE), Options(**options))[
        "boxes"
    ]


@pytest.mark.parametrize("task", ["detect", "oriented"])
@pytest.mark.parametrize(("options", "count"), [({}, 600), ({"max_detections": 400}, 400)])
def test_each_object_of_a_crowd_comes_once(task, options, count):
    rows = crowd(task, 600)
    np.testing.assert_array_equal(boxes_in(task, rows, **options), rows[::4, :4][:count])


def test_rotated_nms_in_blocks_equals_nms_at_once(monkeypatch):
    random = np.random.default_rng(0)
    rows = crowd("oriented", 50)
    rows[:, :4] = np.tile(random.uniform(0, 100, (200, 2)), 2) + np.array([0, 0, 40, 20])
    rows[:, 6] = random.uniform(0, 3, 200)
    at_once = boxes_in("oriented", rows)
    monkeypatch.setattr(oriented, "_MAX_PAIRS", 700)
    assert 20 < len(at_once) < 180
    np.testing.assert_array_equal(boxes_in("oriented", rows), at_once)
