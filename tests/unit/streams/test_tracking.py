"""The tracker, on made-up objects and on MOT15."""

import pytest

from tests.support.stages import detections, pipeline_of, play, thing, walk

GONE = [[]]


def ids_in(frames, **settings):
    scenes = play(frames, **{"track": True} | settings)
    return {each["track_id"] for scene in scenes for each in scene.to_dict()["detections"]}


@pytest.mark.parametrize(("step", "mota", "idf1"), [(1, 67, 72), (5, 58, 70)])
def test_mot15(shared, step, mota, idf1):
    from benchmarks.accuracy.tracking import scores

    got = scores(shared / "data/tracking", step)
    assert got[0] >= mota and got[1] >= idf1


@pytest.mark.parametrize(
    ("frames", "ids"),
    [
        pytest.param([[thing(0.5)]] * 5 + GONE * 15 + [[thing(0.5)]], {1}, id="missed for 1.5 s"),
        pytest.param([[thing(0.5)]] * 5 + GONE * 25 + [[thing(0.5)]], {1, 2}, id="gone for 2.5 s"),
        pytest.param([[thing(0.5)]] * 5 + [None] * 200 + [[thing(0.5)]], {1}, id="no frames"),
        pytest.param([[thing(0.5)]] * 5 + [None] * 400 + [[thing(0.5)]], {1, 2}, id="a long gap"),
        pytest.param(walk(0.1, 0.3, 10) + [None] * 19 + walk(0.74, 0.9, 8), {1}, id="dropped"),
        pytest.param(
            walk(0.1, 0.3, 8) + walk(0.3, 0.7, 15, score=0.15) + [[thing(0.7)]], {1}, id="unsure"
        ),
        pytest.param(
            [[thing(0.5)]] * 5 + [[thing(0.5, score=0.15)]] * 25 + [[thing(0.5)]],
            {1, 2},
            id="unsure for 2.5 s",
        ),
        pytest.param([[thing(0.5, label=n)] for n in ["car", "cell phone"] * 9], {1}, id="flicker"),
        pytest.param([[thing(0.5, label="car"), thing(0.5)]] * 5, {1}, id="under two classes"),
    ],
)
def test_an_object_keeps_its_id(frames, ids):
    assert ids_in(frames) == ids


def test_an_unsure_box_is_never_published_and_starts_no_track():
    scenes = play([[thing(0.2), thing(0.8, score=0.15)]] * 3, track=True)
    assert [each["score"] for each in scenes[-1].to_dict()["detections"]] == [0.9]
    assert len(scenes[-1].seen) == 1


def test_two_that_pass_each_other_keep_their_ids():
    frames = [a + b for a, b in zip(walk(0.2, 0.8, 30), walk(0.8, 0.2, 30, y=0.52), strict=True)]
    assert {tuple(scene.track_ids) for scene in play(frames, track=True)} == {(1, 2)}


def test_a_low_rate_and_a_change_of_size_break_no_track():
    assert ids_in(walk(0.1, 0.9, 6), fps=0.5) == {1}
    pipeline = pipeline_of(track=True)
    for seconds, size in enumerate([(1920, 1080), (640, 480)]):
        assert pipeline(detections([thing(0.7)], size), seconds).track_ids == [1]


def test_a_track_has_the_label_that_it_had_most():
    frames = [[thing(0.5, label=name)] for name in ["person", *["car"] * 9, "cell phone"]]
    assert play(frames, track=True)[-1].seen[0].label == "car"
