"""A zone or a line keeps its counts through any edit, and gives them to no other."""

import pytest

from boxcar.streams.stream import SettingError

from tests.support.stages import (
    EVERYWHERE,
    LABELS,
    RIGHT_HALF,
    detections,
    pipeline_of,
    stream_of,
    thing,
)

HERE, THERE = {"polygon": EVERYWHERE}, {"polygon": RIGHT_HALF}


def after(*edits):
    """One object has entered `a`. Returns the pipeline after these sets of zones."""
    pipeline = pipeline_of(zones={"a": HERE})
    for number in range(5):
        pipeline(detections([thing(0.2)]), number / 10)
    for zones in edits:
        pipeline.adopt(stream_of(zones=zones))
    return pipeline


@pytest.mark.parametrize(
    ("edits", "entered"),
    [
        ([{"a": THERE}], {"a": 1}),
        ([{"b": HERE}], {"b": 1}),
        ([{"b": THERE}], {"b": 0}),
        ([{"b": THERE | {"id": "a"}}], {"b": 1}),
        ([{"b": THERE | {"id": "a"}}, {"b": HERE}], {"b": 1}),
        ([{"b": HERE | {"id": "a"}, "a": HERE}], {"a": 0, "b": 1}),
        ([{"b": HERE}, {"b": HERE, "a": THERE}], {"a": 0, "b": 1}),
        ([{}, {"a": THERE}], {"a": 0}),
        ([{}, {"a": THERE}, {}, {"a": HERE}], {"a": 1}),
        ([{}, {"b": THERE | {"id": "a"}}], {"b": 1}),
        ([{"a": HERE | {"id": "anew"}}], {"a": 0}),
        ([{"a": HERE | {"ignore": True}}, {"b": HERE | {"ignore": True}}, {"b": HERE}], {"b": 1}),
    ],
)
def test_whose_counts_they_are(edits, entered):
    assert {
        name: own["entered"] for name, own in after(*edits).counts()["zones"].items()
    } == entered


def test_a_visit_goes_on_through_a_rename_with_a_move():
    pipeline = after({"b": {"polygon": [[0, 0], [0.6, 0], [0.6, 1], [0, 1]], "id": "a"}})
    pipeline.use_labels(LABELS)
    assert pipeline(detections([thing(0.2)]), 0.5).events == []
    (left,) = pipeline.end()
    assert (left["zone"], left["place_id"], left["entered_as"]) == ("b", "a", "a")


def test_deleted_places_that_counted_nothing_are_forgotten():
    pipeline = after(*({str(n): THERE | {"id": n}} for n in range(50)))
    assert [each.id for each in pipeline.places] == ["49", "48", "a"]


def test_two_zones_cannot_share_an_id():
    with pytest.raises(SettingError, match="'a' and 'b' have one id"):
        stream_of(zones={"a": HERE | {"id": "x"}, "b": THERE | {"id": "x"}})
