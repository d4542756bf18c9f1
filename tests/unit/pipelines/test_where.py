"""Zones and lines that count only objects with certain attributes."""

from dataclasses import replace

import pytest

from boxcar.core.errors import RequestError
from boxcar.streams.stages.where import matches
from boxcar.streams.stream import SettingError

from tests.support.stages import EVERYWHERE, stream_of, thing
from tests.unit.pipelines.test_track_attributes import AGE, COLOUR, TEXT, play


def zone(where, **more):
    return {"zones": {"site": {"polygon": EVERYWHERE, "where": where, **more}}}


def times(*spans, **settings):
    events = play(COLOUR, *spans, **settings)[0]
    return [(each["type"], round(each.get("at", -1))) for each in events]


def test_a_stay_is_counted_from_when_the_helmet_is_gone_until_it_is_back():
    spans = (20, "helmet"), (40, ""), (10, "helmet")
    events = times(*spans, **zone({"it": "none"}, dwell=30))
    assert events == [("entered", 21), ("dwelling", 51), ("changed", 61), ("left", 62)]


def test_an_object_that_is_not_classified_yet_is_not_without_a_helmet():
    assert times((5, "helmet"), **zone({"it": ["none"]})) == []
    assert times((5, RuntimeError()), **zone({"it": ["none"]})) == []


@pytest.mark.parametrize(("plate", "count"), [("AB 123", 1), ("ZZ 999", 0)])
def test_a_line_goes_by_what_is_read_as_the_object_crosses(plate, count):
    gate = {"gate": {"points": [[0.5, 0], [0.5, 1]], "where": {"it": ["ab-123", "CD456"]}}}
    drive = [(0.1, "" if n < 10 else plate, [thing(0.2 + n / 40, label="car")]) for n in range(24)]
    assert len(play(TEXT, *drive, lines=gate)[0]) == count


@pytest.mark.parametrize(
    ("where", "texts", "expected"),
    [
        ({"text": ["ab-123 cd"]}, {"text": "AB123CD"}, True),
        ({"Text": ["AB\N{EN DASH}123"]}, {"text": "ab 123"}, True),
        ({"text": ["AB12"]}, {"text": "AB123"}, False),
        ({"gear": ["vest"]}, {"gear": "helmet,vest"}, True),
        ({"gear": ["none"]}, {"gear": "vest"}, False),
        ({"a": ["x", "y"], "b": ["z"]}, {"a": "y", "b": "z"}, True),
        ({"a": ["x", "y"], "b": ["z"]}, {"a": "y", "b": "w"}, False),
    ],
)
def test_what_matches(where, texts, expected):
    assert matches(where, texts) is expected


@pytest.mark.parametrize(
    ("stage", "where", "cause"),
    [
        (COLOUR, {"colour": "red"}, "the zone 'site': where names 'colour'.*under: it"),
        (AGE, {"it": 30}, "does not give"),
        (replace(COLOUR, values=("red", "blue")), {"it": "bleu"}, "The nearest is blue"),
    ],
)
def test_what_the_model_never_gives_is_refused(stage, where, cause):
    with pytest.raises(RequestError, match=cause):
        play(stage, **zone(where))


@pytest.mark.parametrize("where", ["helmet", ["helmet"], {"it": []}, {"it": [""]}, {"it": [[1]]}])
def test_a_misshapen_filter_is_refused_with_an_example(where):
    with pytest.raises(SettingError, match=r"like \{helmet: \[none\]\}"):
        stream_of(**zone(where))
