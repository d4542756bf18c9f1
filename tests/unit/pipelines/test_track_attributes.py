"""A track's attributes over time, with made-up answers in the second stages' place."""

from dataclasses import replace

import numpy as np
import pytest

from boxcar.core.attributes import Attribute
from boxcar.core.detections import joined
from boxcar.core.second_stage import SKIP_STAGES, STAGES_PARAMETER, SecondStage
from boxcar.streams.stages.readings import readings_of

from tests.support.stages import EVERYWHERE, description_of, detections, pipeline_of, thing

COLOUR = SecondStage("it", "classify", "text", classes=(1,))
TEXT, AGE = replace(COLOUR, task="read"), replace(COLOUR, task="regress", gives="vector")
YARD = {"zones": {"yard": {"polygon": EVERYWHERE}}}
CAR, FPS = [thing(0.5, label="car")], 10


def attribute(said, rows):
    if isinstance(said, list):
        return Attribute(np.float32([said] * rows))
    text, score = said if isinstance(said, tuple) else (said, 0.99 * bool(said))
    return Attribute(np.array([text] * rows, object), np.float32([score] * rows))


def play(stage, *spans, still_from=None, **settings):
    """A span is its seconds, what the model says, and perhaps what is in view.

    It says an exception to fail. Returns the events with their times, and the times of requests.
    """
    pipeline, events, asked = pipeline_of(**(settings or YARD)), [], []
    assert (
        pipeline.frame_plan(replace(description_of(), then=[stage])).parameters[STAGES_PARAMETER]
        == SKIP_STAGES
    )
    frames = [
        (said, *(seen or [CAR]))
        for seconds, said, *seen in spans
        for _ in range(round(seconds * FPS))
    ]
    for number, (said, things) in enumerate(frames):
        scene = pipeline(detections(things), now := number / FPS)
        if crops := pipeline.attributes.due(scene, still_from is not None and now >= still_from):
            asked.append(now)
            objects = crops.request.objects
            if isinstance(said, Exception):
                pipeline.attributes.fail(crops)
            else:
                answer = replace(objects, attributes={"it": attribute(said, len(objects))})
                pipeline.attributes.add(crops, answer)
        pipeline.finish(scene)
        events += [event | {"at": now} for event in scene.events]
    return [*events, *pipeline.end()], asked


def story(*arguments, **settings):
    events = play(*arguments, **settings)[0]
    return [(e["type"], e.get("attributes", {}).get("it", {}).get("value")) for e in events]


def test_a_lasting_change_is_reported_and_later_events_have_it():
    zones = {"yard": {"polygon": EVERYWHERE, "dwell": 30}}
    events, _ = play(COLOUR, (5, "blue"), (35, ("yellow", 0.6)), zones=zones)
    said = [(each["type"], each["attributes"]["it"]["value"]) for each in events]
    assert said == [
        ("entered", "blue"),
        ("changed", "yellow"),
        ("dwelling", "yellow"),
        ("left", "yellow"),
    ]
    assert events[1]["previous"] == {"it": "blue"} and 5 < events[1]["at"] <= 7


def test_each_zone_that_it_is_in_reports_the_change():
    elsewhere = {"polygon": [[0, 0], [0.1, 0], [0.1, 0.1]]}
    zones = {"a": {"polygon": EVERYWHERE}, "b": elsewhere, "c": {"polygon": EVERYWHERE}}
    events, _ = play(COLOUR, (2, "blue"), (4, "red"), zones=zones)
    assert [each["zone"] for each in events if each["type"] == "changed"] == ["a", "c"]


@pytest.mark.parametrize("start", np.arange(1, 2, 0.1))
@pytest.mark.parametrize(
    ("stage", "good", "bad"), [(COLOUR, "blue", "red"), (TEXT, "AB123", "XY987")]
)
def test_a_bad_moment_flips_nothing(start, stage, good, bad):
    assert story(stage, (start, good), (0.8, bad), (3, good)) == [("entered", good), ("left", good)]


@pytest.mark.parametrize("at_first", ["", ("A8I", 0.5)])
def test_a_plate_that_comes_clear_is_reported(at_first):
    assert story(TEXT, (2, at_first), (8, "AB123CD"))[1:] == [
        ("changed", "AB123CD"),
        ("left", "AB123CD"),
    ]


@pytest.mark.parametrize("later", ["", ("48I23", 0.6), ("ab-123 cd", 0.9)])
def test_a_hidden_or_blurred_plate_keeps_its_text(later):
    assert story(TEXT, (2, "AB123CD"), (20, later)) == [("entered", "AB123CD"), ("left", "AB123CD")]


@pytest.mark.parametrize("gap", [0, 0.7])
@pytest.mark.parametrize("text", ["XY987ZZ", "AB124CD"])
def test_the_next_car_gets_its_own_plate(gap, text):
    said = story(TEXT, (4, "AB123CD"), (gap, "", []), (5, (text, 0.93)))
    assert said == [("entered", "AB123CD"), ("changed", text), ("left", text)]


@pytest.mark.parametrize(("said", "value"), [("", None), (("XY987", 0.7), "XY987")])
def test_a_car_that_was_out_of_sight_loses_a_text_that_nothing_confirms(said, value):
    events = story(TEXT, (2, "AB123CD"), (0.7, "", []), (8, said))
    assert events == [("entered", "AB123CD"), ("changed", value), ("left", value)]


@pytest.mark.parametrize("gap", [0, 0.5])
@pytest.mark.parametrize("bad", [("TAXI", 0.85), ("AB128CD", 0.99), ""])
def test_one_sure_misreading_flips_no_text(gap, bad):
    good = ("AB123CD", 0.92)
    events = story(TEXT, (5, good), (gap, "", []), (0.2 if gap else 0.9, bad), (5, good))
    assert events == [("entered", "AB123CD"), ("left", "AB123CD")]


@pytest.mark.parametrize(
    ("first", "later", "seconds", "last"),
    [("AB123CD", "AB12", 8, "AB123CD"), ("NOT OPEN", "OPEN", 12, "OPEN"), ("-18", "18", 3, "18")],
)
def test_a_part_of_a_text_must_last_long_to_replace_it(first, later, seconds, last):
    events = story(TEXT, (2, first), (seconds, later))
    assert events[1:] == [("changed", last)] * (last != first) + [("left", last)]


def test_a_measure_that_jumps_is_read_again_soon():
    assert story(replace(AGE, every=30), (40, [30]), (23, [60]))[-1] == ("left", [60])


def test_a_head_that_a_version_adds_is_asked_for_with_its_model():
    pipeline, head = pipeline_of(**YARD), replace(AGE, key="age", shares="it")
    for stages, times in (([COLOUR], [0, 0.1, 0.2]), ([COLOUR, head], [0.3])):
        pipeline.frame_plan(replace(description_of(), then=stages))
        *_, crops = (pipeline.attributes.due(pipeline(detections(CAR), each)) for each in times)
        assert crops.request.due == {"it": [0]}
        said = {"it": attribute("red", 1), "age": attribute([30], 1)}
        pipeline.attributes.add(crops, replace(crops.request.objects, attributes=said))
    assert pipeline.open_visits()[0]["attributes"]["age"] == {"value": [30]}


def test_a_class_that_no_longer_holds_goes():
    several = replace(COLOUR, threshold=0.5)
    said = story(several, (2, "helmet,vest"), (3, "vest,helmet"), (3, "vest"), (3, ""))
    assert [value for _, value in said] == ["helmet,vest", "vest", None, None]


def test_a_nearer_view_corrects_a_text_at_its_event():
    sides, places = np.linspace(0.1, 0.3, 20), np.linspace(0.3, 0.8, 20)
    spans = [
        (0.1, "AB123" if x > 0.65 else ("A8123", 0.9), [thing(x, label="car", side=side)])
        for x, side in zip(places, sides, strict=True)
    ]
    assert story(TEXT, *spans, lines={"gate": {"points": [[0.6, 0], [0.6, 1]]}}) == [
        ("crossed", "AB123")
    ]


def test_numbers_follow_their_readings_but_for_a_stray_one_and_report_no_change():
    assert story(AGE, (3, [30]), (3, [60]), (0.8, [5])) == [("entered", [30]), ("left", [60])]


@pytest.mark.parametrize(("every", "count"), [(1, 20), (5, 4), (0.5, 40)])
def test_the_rate_is_bounded_by_every(every, count):
    assert len(play(replace(COLOUR, every=every), (20, "blue"))[1]) == count


def test_still_frames_cost_no_crops():
    assert play(COLOUR, (20, "blue"), still_from=2)[1] == [0.2, 1.2, 2.2]


def test_a_failure_is_tried_again_after_a_second():
    events, asked = play(replace(COLOUR, every=60), (2, OSError()), (3, "blue"))
    assert asked == [0.2, 1.2, 2.2] and events[1]["previous"] == {"it": None}


def test_a_crowd_is_one_request_and_later_ones_are_spread():
    crowd = [
        thing(0.05 + x / 11, 0.05 + y / 11, "car", side=0.05) for x in range(10) for y in range(10)
    ]
    assert play(COLOUR, (1.5, "blue", crowd))[1] == [0.2, 1.2, 1.3]


def test_other_classes_and_flickers_are_not_classified():
    person = [thing(0.2)]
    assert play(COLOUR, (1, "", person), (0.1, "", person + CAR), (1, "", person))[1] == []


def test_an_ignored_object_is_sent_as_a_neighbour():
    corner = {"polygon": [[0, 0], [0.3, 0], [0.3, 1], [0, 1]], "ignore": True}
    pipeline = pipeline_of(zones={"drive": corner}, track=True)
    pipeline.frame_plan(replace(description_of(), then=[COLOUR]))
    scenes = (pipeline(detections([thing(0.2, label="car"), *CAR]), n / FPS) for n in range(3))
    *_, crops = map(pipeline.attributes.due, scenes)
    assert (len(crops.request.objects), crops.request.due, crops.track_ids) == (2, {"it": [0]}, [1])


def test_without_tracks_each_frame_is_sent_whole():
    frame_plan = pipeline_of().frame_plan(replace(description_of(), then=[TEXT]))
    assert (frame_plan.resize, frame_plan.crops_tracks, frame_plan.parameters) == (None, False, {})


def test_a_version_without_a_stage_takes_its_values_away():
    pipeline = pipeline_of(**YARD)
    pipeline.frame_plan(replace(description_of(), then=[TEXT]))
    *_, crops = (pipeline.attributes.due(pipeline(detections(CAR), n / FPS)) for n in range(3))
    answer = replace(crops.request.objects, attributes={"it": attribute("AB1", 1)})
    pipeline.attributes.add(crops, answer)
    assert "attributes" in pipeline.open_visits()[0]
    pipeline.frame_plan(description_of(2))
    pipeline.attributes.add(crops, answer)  # it was under way
    assert "attributes" not in pipeline.open_visits()[0]


PARTS = SecondStage(
    "parts", "detect", "objects", first_class=0, labels=("person", "car", "cell phone")
)
UNDER = [
    PARTS,
    SecondStage("text", "read", "text", "parts"),
    SecondStage("kind", "classify", "text", "parts"),
]


def said_of(*parts):
    """A part is where it is, its label and its text."""
    found = joined(
        [detections(CAR), detections([thing(*at, label, side=0.1) for at, label, _ in parts])]
    )
    texts = np.array(["", *(text for *_, text in parts)], object)
    scores = np.float32(texts != "")
    attributes = {"text": Attribute(texts, scores), "kind": Attribute(found.labels, scores)}
    answer = replace(found, parents=np.int32([-1] + [0] * len(parts)), attributes=attributes)
    return {stage.key: said.values[0] for stage, said in readings_of(answer, [0], PARTS, UNDER)}


def test_all_of_an_objects_parts_are_given_and_its_lines_in_reading_order():
    parts = [((0.5, 0.7), "car", "3"), ((0.6, 0.29), "person", "2"), ((0.4, 0.3), "car", "1")]
    assert said_of(*parts) == {"parts": "car,person", "text": "1 2 3", "kind": "car,person"}


def test_a_part_that_is_not_found_gives_empty_readings():
    assert said_of() == {"parts": "", "kind": "", "text": ""}
