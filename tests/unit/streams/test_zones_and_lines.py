"""One event for each real occurrence."""

from collections import defaultdict

import numpy as np
import pytest

from boxcar.streams.stages.counts import Counts

from tests.support.stages import (
    EVERYWHERE,
    LABELS,
    RIGHT_HALF,
    USUAL,
    detections,
    events_in,
    pipeline_of,
    play,
    stream_of,
    thing,
    walk,
)

DOOR = {"zones": {"door": {"polygon": RIGHT_HALF}}}
GATE = {"lines": {"gate": {"points": [[0.5, 0.2], [0.5, 0.8]]}}}
GONE = [[]] * 30


def happens(frames, **settings):
    return [each.get("direction", each["type"]) for each in events_in(play(frames, **settings))]


def test_a_visit_with_its_times():
    frames = walk(0.3, 0.7, 11) + walk(0.7, 0.7, 40) + walk(0.7, 0.2, 11) + walk(0.2, 0.2, 9)
    entered, dwelling, left = events_in(
        play(frames, zones={"door": {"polygon": RIGHT_HALF, "dwell": 3}})
    )
    assert entered == {"type": "entered", "zone": "door", "track_id": 1, "label": "person"}
    assert dwelling == entered | {"type": "dwelling", "seconds": pytest.approx(3, abs=0.11)}
    assert left == entered | {"type": "left", "seconds": pytest.approx(5, abs=0.3)}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("fps", [2, 25])
def test_jitter_on_an_edge_and_missed_frames_make_no_second_event(seed, fps):
    random = np.random.default_rng(seed)
    jitter = [[thing(0.5 + random.uniform(-0.015, 0.015))] * (n % 7 != 0) for n in range(20 * fps)]
    frames = walk(0.2, 0.5, 3 * fps) + jitter + walk(0.5, 0.8, 3 * fps) + [[]] * 3 * fps
    assert happens(frames, fps=fps, **DOOR) == ["entered", "left"]
    assert happens(frames, fps=fps, **GATE) == ["right"]


@pytest.mark.parametrize(
    ("frames", "crossings"),
    [
        pytest.param(walk(0.2, 0.8, 20) + walk(0.8, 0.2, 20), ["right", "left"], id="and back"),
        pytest.param(walk(0.2, 0.8, 20, y=0.9), [], id="past its end"),
        pytest.param(walk(0.2, 0.51, 20) + walk(0.51, 0.2, 20), [], id="turns on it"),
        pytest.param(walk(0.2, 0.52, 20) + GONE, ["right"], id="through a door"),
        pytest.param(walk(0.49, 0.51, 20) + GONE, [], id="parked on it"),
        pytest.param(walk(0.45, 0.55, 2) + GONE, [], id="a phantom"),
    ],
)
def test_crossings(frames, crossings):
    assert happens(frames, **GATE) == crossings


@pytest.mark.parametrize("order", [1, -1])
def test_a_direction_is_as_seen_whichever_end_comes_first(order):
    down = [[thing(0.5, y)] for y in np.linspace(0.2, 0.8, 20)]
    assert happens(down, lines={"a": {"points": [[0, 0.4], [1, 0.6]][::order]}}) == ["down"]
    steep = {"a": {"points": [[0.6, 0], [0.4, 1]][::order]}}
    assert happens(walk(0.8, 0.2, 20), lines=steep) == ["left"]


def test_classes_go_by_the_tracks_label():
    flickers = [
        [thing(x, label="car" if n % 5 < 4 else "person")]
        for n, x in enumerate(np.linspace(0.2, 0.8, 30))
    ]
    for classes, count in ((["Car"], 1), ("person", 0), ([], 1)):
        zones = {"door": {"polygon": RIGHT_HALF, "classes": classes}}
        lines = {"gate": GATE["lines"]["gate"] | {"classes": classes}}
        assert len(happens(flickers, zones=zones, lines=lines)) == 2 * count


def test_a_box_in_two_frames_and_a_piece_of_another_are_no_visits():
    assert happens([[thing(0.8)]] * 2 + GONE, **DOOR) == []
    whole, piece = thing(0.75, side=0.4), thing(0.8, side=0.15)
    assert happens([[whole]] * 5 + [[whole, piece]] * 6 + GONE, **DOOR) == ["entered", "left"]


def test_the_anchor_may_be_where_it_stands():
    floor = {"polygon": [[0, 0.9], [1, 0.9], [1, 1], [0, 1]]}
    frames = [[thing(0.5, 0.85, side=0.4)]] * 9
    assert happens(frames, zones={"floor": floor}) == []
    assert happens(frames, zones={"floor": floor | {"anchor": "bottom"}}) == ["entered"]


def test_an_ignored_area_drops_its_classes_and_turns_on_no_tracking():
    things = [thing(0.2), thing(0.8), thing(0.8, 0.2, "car")]
    zones = {"poster": {"polygon": RIGHT_HALF, "ignore": True, "classes": ["person"]}}
    (scene,) = play([things], zones=zones)
    assert scene.to_dict() == detections([things[0], things[2]]).to_dict()


def test_a_change_closes_only_its_own_zones_visits():
    zones = {"all": {"polygon": EVERYWHERE}, **DOOR["zones"]}
    pipeline, counts, found = pipeline_of(zones=zones), Counts(), detections([thing(0.8)])
    counts.add(events_in(pipeline(found, n / 10) for n in range(5)))
    assert counts.to_dict(pipeline.stream, pipeline.places, {})["zones"]["door"]["occupancy"] == 1
    assert [(e["zone"], e["cut"]) for e in pipeline.adopt(stream_of(**DOOR))] == [("all", True)]
    assert pipeline(found, 0.5).events == []
    assert [(e["zone"], e["seconds"]) for e in pipeline.end()] == [("door", 0.5)]


def test_collecting_by_rule_and_rate():
    frames = [
        [thing(0.5)],
        [thing(0.5, score=0.22)],
        [thing(0.5, score=0.3)],
        [thing(0.5, label="car")],
    ]
    rules = {"unsure": True, "classes": "car", "every": 2}
    assert [s.keep for s in play(frames, 1, collect=rules)] == [None, "unsure", None, "classes"]
    drawn = sum(bool(s.keep) for s in play([[]] * 2000, 1, collect={"random": 0.5, "every": 1}))
    assert 800 < drawn < 1200


@pytest.mark.parametrize("seed", range(5))
def test_on_any_boxes_each_entered_has_one_left_and_each_detection_an_id(seed):
    random, pipeline = np.random.default_rng(seed), pipeline_of(**DOOR, **GATE)
    events, seconds = [], 0
    for _ in range(300):
        seconds += random.choice([0, 0.04, 0.5, -1, 60], p=[0.1, 0.6, 0.26, 0.02, 0.02])
        things = [
            thing(*random.random(2), random.choice(LABELS), score, random.choice([0, 0.2, 0.6, 3]))
            for score in sorted(random.random(random.integers(8)), reverse=True)
        ]
        found = detections(things)
        scene = pipeline(found, seconds, USUAL)
        assert None not in scene.published_track_ids
        events += scene.events
    visits = defaultdict(list)
    for event in (each for each in events + pipeline.end() if "zone" in each):
        visits[event["track_id"]].append(event["type"])
        assert event.get("seconds", 0) >= 0
    assert visits and all(own == ["entered", "left"] * (len(own) // 2) for own in visits.values())


@pytest.mark.parametrize("label", ["person", "cell phone"])
def test_a_background_with_a_low_score_keeps_no_visit_open(label):
    frames = [[thing(0.75)]] * 31 + [[thing(0.75, label=label, score=0.15)]] * 200
    scenes = play(frames, zones={"door": {"polygon": RIGHT_HALF, "dwell": 4}})
    (entered, _), (left, at) = [(each, scene.seconds) for scene in scenes for each in scene.events]
    assert (entered["type"], left["type"], left["seconds"]) == ("entered", "left", 3)
    assert at == pytest.approx(5.1)


def through(*steps, **settings):
    """A step is a list of frames, new settings, or the seconds of a pause."""
    pipeline, events, seconds = pipeline_of(**settings), [], 0
    for step in steps:
        if isinstance(step, dict):
            events += pipeline.adopt(stream_of(**step))
            pipeline.use_labels(LABELS)
        elif isinstance(step, list):
            for things in step:
                events += pipeline(detections(things), seconds := seconds + 0.1, USUAL).events
        else:
            pipeline.pause()
            seconds += step
    return [each.get("direction", each["type"]) for each in events], events, pipeline


def standing(x, y=0.5):
    return [[thing(x, y)]] * 10


def door_from(x, name="door", **more):
    return {"zones": {name: {"polygon": [[x, 0], [1, 0], [1, 1], [x, 1]], **more}}}


def gate_at(x, name="gate"):
    return {"lines": {name: {"points": [[x, 0], [x, 1]]}}}


@pytest.mark.parametrize(
    "change", [door_from(0.4), door_from(0.5, dwell=60), door_from(0.5, "hall"), 3, 9000], ids=str
)
def test_a_change_or_a_pause_counts_nobody_again(change):
    kinds, events, pipeline = through(standing(0.8), change, standing(0.8), GONE, **door_from(0.5))
    (counts,) = pipeline.counts()["zones"].values()
    assert (kinds, counts["entered"], counts["left"]) == (["entered", "left"], 1, 1)
    assert events[1]["seconds"] == pytest.approx(1.9, abs=0.11) and "cut" not in events[1]


def test_a_visit_says_under_which_name_it_began():
    _, (_, left), _ = through(standing(0.8), door_from(0.5, "hall"), GONE, **door_from(0.5))
    assert (left["zone"], left["entered_as"]) == ("hall", "door")


def test_a_zone_that_is_deleted_and_drawn_again_has_its_counts():
    *_, pipeline = through(standing(0.8), GONE, {}, door_from(0.5), **door_from(0.5))
    assert pipeline.counts()["zones"]["door"]["entered"] == 1


def test_a_zone_moved_onto_one_who_has_left_does_not_count_them_again():
    steps = standing(0.7), walk(0.7, 0.3, 20), standing(0.3), door_from(0.1), standing(0.3)
    assert through(*steps, **door_from(0.5))[0] == ["entered", "left"]


def test_one_who_moves_in_a_pause_is_the_same_and_crosses_no_line_unseen():
    settings = door_from(0) | gate_at(0.5)
    assert through(standing(0.15), 5, standing(0.85), **settings)[0] == ["entered"]


def test_one_who_goes_in_a_pause_is_cut_and_the_paused_zone_claims_nobody():
    assert through(standing(0.8), 5, **DOOR)[2].counts()["zones"]["door"]["occupancy"] == 0
    assert through(standing(0.8), 5, GONE, **DOOR)[1][1]["cut"]


@pytest.mark.parametrize("moved", [gate_at(0.1), gate_at(0.7), gate_at(0.3, "bar")], ids=str)
def test_a_line_that_is_moved_or_renamed_counts_nobody_again(moved):
    steps = walk(0.15, 0.5, 20), moved, walk(0.5, 0.9, 20)
    kinds, _, pipeline = through(*steps, **gate_at(0.3))
    assert (kinds, *pipeline.counts()["lines"].values()) == (["right"], {"left": 0, "right": 1})


def test_directions_are_judged_in_pixels_and_outlast_a_move():
    """The picture is twice as wide as it is tall."""
    down = [[thing(0.5, y)] for y in np.linspace(0.2, 0.8, 20)]
    sloping, steep = ({"lines": {"a": {"points": [[x, 0.1], [1 - x, 0.9]]}}} for x in (0.2, 0.4))
    assert through(down, GONE, steep, down, **sloping)[0] == ["down", "down"]
    assert through(down, **steep)[0] == ["left"]
