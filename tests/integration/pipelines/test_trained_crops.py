"""Trained readers, classifiers and embeddings, built as a pipeline builds them, on real crops."""

import json
from functools import partial

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from benchmarks.accuracy.parents import parents_of_faces
from benchmarks.fixtures.plates import plain

import boxcar
from boxcar.families.photos.built_in import built_in_photos

from tests.support.tiny_stages import InProcess, OnCrops, write_pipeline
from tests.support.trained_stages import ALPHABET, PLATE_CHARACTERS, plate_crops, rgb

pytestmark = pytest.mark.thorough

LONG_LINE = "SN 4471 0098 2216 3305 PART 10471 BAY 22"


@pytest.fixture(scope="module")
def plates(shared):
    return plate_crops(shared)


@pytest.fixture
def built(shared, tiny_model, tmp_path):
    def build(name, task, **keys):
        entry = {"model": shared / f"models/crops/{name}.onnx", "task": task, **keys}
        said = OnCrops(tmp_path, tiny_model, it=entry)
        return lambda crop: said(crop)["it"]

    return build


def run_directly(model, pixels):
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    tensor = pixels if port.shape[-1] == 3 else pixels.transpose(2, 0, 1)
    return session.run(None, {port.name: np.float32([tensor])})


def test_a_slot_reader_is_known_by_its_test(built, plates):
    read = built("slot_reader", "read", labels=ALPHABET)
    texts = {plain(text): plain(read(crop)[0]) for (_, text), crop in plates.items()}
    assert texts["BZM2227"] == "BZM2227"
    assert sum(plain(text) == plain(read(crop)[0]) for (_, text), crop in plates.items()) >= 52


@pytest.mark.parametrize("square", [False, True])
def test_a_long_line_two_rows_and_a_line_on_end(built, shared, square):
    """A GPU's input is square, in that it has one size."""
    read, awkward = built("text_reader", "read", square=square), shared / "data/awkward"
    line = rgb(awkward / "long_line.png")
    assert read(line)[0] == LONG_LINE or (square and plain(read(line)[0]) == plain(LONG_LINE))
    assert plain(read(np.hstack([line] * 6))[0]) == plain(LONG_LINE) * 6
    assert read(rgb(awkward / "two_rows.png"))[0] == "KA 05 MX 4821"
    for turns in (1, -1):
        assert read(np.rot90(line[:, : line.shape[1] // 5], turns).copy())[0].startswith("SN 4471")


def test_a_dictionary_with_an_empty_line_shifts_nothing(built, shared, tmp_path):
    (listed,) = onnx.load(shared / "models/crops/text_reader.onnx").metadata_props
    lines = listed.value.removesuffix("\n").split("\n")
    (tmp_path / "keys.txt").write_text("\n".join([lines[0], "", *lines[2:], ""]))
    (tmp_path / "keys.json").write_text(json.dumps(lines))
    for labels in ("keys.txt", "keys.json"):
        read = built("text_reader", "read", labels=labels)
        assert read(rgb(shared / "data/awkward/long_line.png"))[0] == LONG_LINE


def test_characters_in_a_wrong_order_and_a_wrong_recipe_are_refused(built):
    with pytest.raises(boxcar.ModelError, match=r"it reads \w+ as '\w+'.*in their order"):
        built("slot_reader", "read", labels=ALPHABET[10:-1] + ALPHABET[:10])
    with pytest.raises(boxcar.ModelError, match="fed as you say, it reads"):
        built(
            "plate_text_and_colour",
            "read",
            labels=PLATE_CHARACTERS,
            mean=0,
            std="1/255",
            resize="line",
        )


def test_a_reader_and_a_classifier_in_one_model_run_once(shared, tiny_model, plates, tmp_path):
    model, colours = (
        shared / "models/crops/plate_text_and_colour.onnx",
        "black blue green white yellow",
    )
    text = {"model": model, "task": "read", "labels": PLATE_CHARACTERS}
    colour = {"model": model, "task": "classify", "labels": colours.split()}
    build = partial(OnCrops, tmp_path, tiny_model, text=text)
    with pytest.raises(boxcar.ModelError, match="in which order it takes its colours"):
        build(colour=colour)
    said = build(colour=colour | {"channel_order": "bgr"})
    for crop in plates.values():
        scores = run_directly(
            model, (cv2.resize(crop, (168, 48))[..., ::-1] / 255 - 0.588) / 0.193
        )[1]
        assert said(crop)["colour"][0] == colour["labels"][scores.argmax()]
    assert said.crops == ["text"] * len(plates)
    assert said(rgb(shared / "data/awkward/two_rows.png"))["text"][0].endswith("05MX4821")


def test_a_direction_classifier_is_refused_until_its_recipe_is_given(built, plates):
    with pytest.raises(boxcar.ModelError, match="PaddleOCR's direction classifier\n  size: 192x48"):
        built("text_angle", "classify")
    recipe = {"size": "192x48", "resize": "line", "channel_order": "bgr", "mean": 0.5, "std": 0.5}
    angle = built("text_angle", "classify", **recipe)
    assert sum(angle(crop)[0] == "0" for crop in plates.values()) >= 50


def test_an_embedding_of_people_is_refused_until_its_recipe_is_given(built, shared):
    with pytest.raises(boxcar.ModelError, match="nothing says how it is fed"):
        built("person_reid", "embed")
    embed = built("person_reid", "embed", channel_order="bgr", mean=0, std="1/255")
    people = [
        rgb(shared / "data/coco/images" / name)[int(y1) : int(y2), int(x1) : int(x2)]
        for name, rows in json.loads((shared / "golden/yolo11n.json").read_text()).items()
        for label, score, x1, y1, x2, y2 in rows[:1]
        if label == "person" and score > 0.85
    ]
    vectors = np.array([embed(each) for each in people])
    assert len(people) > 10 and np.median(vectors @ vectors.T) < 0.75
    pixels = cv2.resize(people[0], (128, 256))[..., ::-1]
    ((direct,),) = run_directly(shared / "models/crops/person_reid.onnx", pixels)
    np.testing.assert_allclose(vectors[0], direct / np.linalg.norm(direct), atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "is_alike"), [({}, True), ({"crop": "box", "std": 0.5, "mean": 0.5}, False)]
)
def test_a_leaning_face_is_aligned_by_default(shared, tmp_path, keys, is_alike):
    then = {"it": {"model": shared / "models/crops/face_embedding.onnx", "task": "embed", **keys}}
    run = InProcess(write_pipeline(tmp_path / "p.yaml", shared / "models/zoo/yunet.onnx", then))
    photo = built_in_photos()[0]
    leaning = cv2.warpAffine(photo, cv2.getRotationMatrix2D((224, 120), 25, 1), (512, 512))
    first, second = (run(each).attributes["it"].values[0] for each in (photo, leaning))
    assert first @ second > 0.85 if is_alike else first @ second < 0.7


def test_faces_go_to_their_own_people(shared, tmp_path):
    models = (shared / "models/yolo11n.onnx", shared / "models/zoo/yunet.onnx")
    then = {"face": {"model": models[1], "task": "detect", "for": "person"}}
    run = InProcess(write_pipeline(tmp_path / "p.yaml", models[0], then))
    tally = parents_of_faces(lambda file: run(rgb(file)), shared / "data/coco")
    print(tally)
    assert tally.faces > 90 and tally.wrong <= 4 < tally.wrong_by_smallest
