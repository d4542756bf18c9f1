"""Which views of a track are looked at, and the vote."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from boxcar.core.attributes import Attribute
from boxcar.core.second_stage import LOOK_AT_PARAMETER, NOTHING, SecondStage
from boxcar.streams.stages.looks import MAX_LOOKS
from boxcar.streams.stages.votes import Votes

from tests.support.stages import EVERYWHERE, description_of, detections, pipeline_of, thing

READER = SecondStage("text", "read", "text", classes=(1,))
GATE = {"gate": {"points": [[0.7, 0], [0.7, 1]]}}
SHARP = np.random.default_rng(0).integers(0, 256, (500, 1000, 3), np.uint8)
BLURRED = cv2.blur(SHARP, (9, 9))


def answer(text, score=0.9):
    said = Attribute(np.array([text], object), np.float32([score]))
    return replace(detections([thing(0.5, label="car")]), attributes={"text": said})


def play(frames, sharp=(), **settings):
    """Returns the scenes, each look's frame, and how many whole frames were converted.

    A look reads the number of the frame that its crop is from.
    """
    pipeline, scenes, looked, converted = pipeline_of(**settings), [], [], []
    asking = pipeline.asking(replace(description_of(), then=[READER]))
    assert asking.parameters[LOOK_AT_PARAMETER] == NOTHING
    for number, things in enumerate(frames):

        def frame(number=number):
            converted.append(number)
            pixels = (SHARP if number in sharp else BLURRED).copy()
            pixels[..., 0] = number
            return pixels

        scenes.append(pipeline(detections(things), number / 10))
        for look in asking.looks.due(scenes[-1], frame):
            looked.append(look.image[54])
            asking.looks.count(look, answer(f"frame {looked[-1]}"))
        asking.looks.tell(scenes[-1])
    return scenes, looked, len(converted), pipeline


def approach(frames=40):
    places = zip(np.linspace(0.2, 0.85, frames), np.linspace(0.1, 0.25, frames), strict=True)
    return [[thing(x, label="car", side=side)] for x, side in places]


def test_a_crossing_carries_what_the_sharpest_of_the_large_views_said():
    scenes, looked, *_ = play(approach(), sharp=[28], lines=GATE)
    (event,) = [event for scene in scenes for event in scene.events]
    assert event["attributes"] == {"text": {"value": "frame 28", "score": 0.9}}
    assert scenes[-1].to_dict()["detections"][0]["attributes"] == event["attributes"]
    assert len(looked) == 3


def test_many_events_make_no_more_than_five_looks():
    lines = {f"l{x}": {"points": [[x / 10, 0], [x / 10, 1]]} for x in range(3, 8)}
    scenes, looked, *_ = play(approach(), lines=lines, zones={"all": {"polygon": EVERYWHERE}})
    events = [event for scene in scenes for event in scene.events]
    assert len(events) == 6 and all("attributes" in event for event in events)
    assert len(looked) == MAX_LOOKS


def test_an_object_that_stays_costs_nothing_further():
    _, looked, converted, pipeline = play(
        [[thing(0.5, label="car")]] * 200, zones={"all": {"polygon": EVERYWHERE}}
    )
    assert len(looked) < MAX_LOOKS and converted < 15
    assert "attributes" in pipeline.open_visits()[0] and "attributes" in pipeline.end()[0]


def test_other_classes_and_flickers_are_not_looked_at():
    frames = [[thing(0.2), *[thing(0.7, label="car")] * (n == 5)] for n in range(20)]
    assert play(frames, track=True)[1] == []


def test_without_tracks_each_frame_is_sent_whole():
    asking = pipeline_of().asking(replace(description_of(), then=[READER]))
    assert (asking.resize, asking.looks, asking.parameters) == (None, None, {})


@pytest.mark.parametrize(
    ("cast", "winner"),
    [
        ([("AB-1", 0.9, 1), ("AB1", 0.8, 1), ("A81", 0.95, 1)], "AB-1"),
        ([("A", 0.9, 1), ("A", 0.9, 1), ("B", 0.9, 3)], "B"),
        ([("", 0, 9), ("A", 0.5, 1)], "A"),
    ],
)
def test_the_vote_goes_by_quality_and_score(cast, winner):
    votes = Votes()
    for text, score, quality in cast:
        votes.add(answer(text, score), [READER], quality)
    assert votes.winners["text"].values.tolist() == [winner]


def test_a_detectors_stage_gives_its_label_and_embeddings_their_mean():
    phones = SecondStage("holds", "detect", "objects", first_class=2, labels=("cell phone",))
    votes = Votes()
    for vector in ([1, 0], [0, 1]):
        found = detections([thing(0.5), thing(0.5, label="cell phone")])
        said = Attribute(np.float32([[0, 0], vector]))
        votes.add(replace(found, attributes={"vector": said}), [phones], 1)
    assert votes.winners["holds"].to_dict(0) == {"value": "cell phone", "score": 0.9}
    np.testing.assert_allclose(votes.winners["vector"].values, [[0.5**0.5] * 2])


def test_a_frame_under_way_outlasts_a_version_with_no_stages():
    pipeline = pipeline_of(track=True)
    looks = pipeline.asking(replace(description_of(), then=[READER])).looks
    pipeline.asking(description_of(2))
    assert looks.due(pipeline(detections([thing(0.5, label="car")]), 0), lambda: SHARP) == []
