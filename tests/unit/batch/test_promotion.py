from dataclasses import replace

import pytest

from boxcar.batch.promotion.comparison import Comparison, Limits, Pair
from boxcar.core.class_names import names_lost, names_renumbered

SAME = Comparison(1, 2, [], [], None, agreement=0.9, latency_ms=Pair(10, 15))


@pytest.mark.parametrize(
    ("after", "lost", "renumbered"),
    [
        (["Car", "traffic_light", "bus"], [], []),
        (["traffic light", "car"], [], ["car", "traffic light"]),
        (["traffic light"], ["car"], ["traffic light"]),
        (["0", "1"], ["car", "traffic light"], []),
    ],
)
def test_class_changes(after, lost, renumbered):
    before = ["car", "traffic light"]
    assert (names_lost(before, after), names_renumbered(before, after)) == (lost, renumbered)


@pytest.mark.parametrize(
    ("figures", "limits", "refusal"),
    [
        ({}, {}, None),
        ({"AP": Pair(40.1, 39.1)}, {}, None),
        ({"AP": Pair(40, 35)}, {}, "loses 5.00 AP"),
        ({"AP": Pair(40, 39.9)}, {"max_ap_loss": 0}, "loses 0.10 AP"),
        ({"AP": Pair(30, 45), "agreement": 0.3}, {}, None),
        ({"agreement": 0.3}, {}, "agreement is 0.300"),
        ({"agreement": None}, {}, "show nothing"),
        ({}, {"max_slowdown": 1.2}, "1.50 times as long"),
        ({"classes_renumbered": ["car"]}, {}, "other ids to car"),
        ({"task_change": ("segment", "detect")}, {}, "from segment to detect"),
        ({"classes_lost": ["car"]}, {"allow_class_changes": True}, None),
    ],
)
def test_limits(figures, limits, refusal):
    comparison = replace(SAME, refusals=[], **figures)
    comparison.judge_classes(Limits(**limits))
    comparison.judge_figures(Limits(**limits))
    assert [refusal in each for each in comparison.refusals] == [True] * bool(refusal)
