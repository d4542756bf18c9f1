"""Cars and their plates in videos, with trained models, from the command line."""

import json

import cv2
import numpy as np
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.plates import plain, write_pipeline
from PIL import Image

import boxcar

from tests.support.gateways import write_pictures
from tests.support.in_process import run
from tests.support.trained_stages import rgb

pytestmark = pytest.mark.thorough

SIZE, FPS = (640, 480), 10


@pytest.fixture(scope="module")
def served(triton, shared, tmp_path_factory):
    file = tmp_path_factory.mktemp("plates") / "p.yaml"
    write_pipeline(file, shared / "models/crops", shared / "models/yolo11n.onnx", colour=False)
    with Served(file, "--size=320", "--backend=onnxruntime") as running:
        yield running


@pytest.fixture(scope="module")
def car(shared):
    """Gives a scene, the same with its plate covered and blurred, and the plate's text."""
    truth = json.loads((shared / "data/plates/truth.json").read_text())
    plates = json.loads((shared / "golden/plates.json").read_text())

    def scenes(name):
        clear = rgb(shared / "data/plates/images" / name)
        x1, y1, x2, y2 = np.add(plates[name][0][2:6], (-6, -6, 6, 6)).astype(int)
        covered, blurred = clear.copy(), clear.copy()
        covered[y1:y2, x1:x2] = 60
        blurred[y1:y2, x1:x2] = cv2.blur(clear[y1:y2, x1:x2], (13, 9))
        return *(cv2.resize(each, SIZE) for each in (clear, covered, blurred)), plain(truth[name])

    return scenes


@pytest.fixture
def texts_in(served, tmp_path):
    """Plays pictures for some seconds each. Gives the type and the text of each event, by track."""

    def play(*spans):
        pictures = [
            Image.fromarray(each) for each, seconds in spans for _ in range(int(seconds * FPS))
        ]
        clip = write_pictures(tmp_path / "clip.mp4", pictures)
        done = run("detect", clip, "--url", served.url, "--zone=all=0,0,1,0,1,1,0,1", "--json")
        tracks = {}
        for event in (each for record in json.loads(done.stdout) for each in record["events"]):
            text = event.get("attributes", {}).get("text", {}).get("value", "")
            tracks.setdefault(event["track_id"], []).append((event["type"], plain(text)))
        return list(tracks.values())

    return play


@pytest.mark.parametrize("unclear", [1, 2], ids=["covered", "blurred"])
def test_a_plate_that_comes_clear_is_read_and_then_kept(car, texts_in, unclear):
    clear, *_, text = scenes = car("test_096.jpg")
    events = texts_in((scenes[unclear], 2), (clear, 3), (scenes[unclear], 4))[0]
    assert events[0][1] != text and ("changed", text) in events and events[-1] == ("left", text)


def test_the_next_car_gets_its_own_plate(car, texts_in):
    (first, *_, first_text), (second, *_, text) = car("test_020.jpg"), car("test_050.jpg")
    tracks = texts_in((first, 2), (np.full_like(first, 110), 0.6), (second, 3))
    (events,) = [each for each in tracks if each[0] == ("entered", first_text)]
    assert events[1:] == [("changed", text), ("left", text)]


def test_the_car_in_front_does_not_get_the_plate_of_the_one_behind(car, texts_in, served):
    clear, covered, _, text = car("test_096.jpg")
    front, behind = texts_in((clear, 3))
    assert front == [("entered", text), ("left", text)] and text not in dict(behind).values()
    assert {said for _, said in texts_in((covered, 3))[0]} == {""}
    with boxcar.Client(served.url) as client:
        found = client.detect(clear)
    assert sorted(found.parents[found.parents >= 0]) == [0, 1]
