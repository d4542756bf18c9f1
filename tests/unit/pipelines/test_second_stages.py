"""What a pipeline gives, from real graphs and the steps' code, with no server."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage.transform import SimilarityTransform, estimate_transform

import boxcar
from boxcar.client.tiles import merge
from boxcar.core.detections import detections_from, tensors_of
from boxcar.core.geometry import Bounds
from boxcar.repository.store import Repository
from boxcar.vision.crop_request import CropRequest
from boxcar.vision.crops import aligned_face, corners_of, straightened

from tests.support import tiny_tasks
from tests.support.project import CPU
from tests.support.scenes import NAMES, scene, write_calibration
from tests.support.tiny_stages import InProcess, usual_entries, write_pipeline


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    return usual_entries(tmp_path_factory.mktemp("stages"))


@pytest.fixture(scope="module")
def nested(tiny_model, entries, tmp_path_factory):
    """With its margin, a square is 2x2 cells of the second detector, which finds those four."""
    folder = tmp_path_factory.mktemp("nested")
    parts = {"model": tiny_tasks.pose(folder / "pose.onnx"), "task": "detect", "margin": 0.5}
    then = {
        "colour": entries["colour"],
        "parts": parts | {"for": "blue", "then": {"text": entries["text"]}},
        "vector": entries["vector"] | {"for": "red"},
    }
    return InProcess(write_pipeline(folder / "p.yaml", tiny_model, then))


def pure(squares=(("red", 255, (64, 0, 128, 64)), ("blue", 250, (128, 128, 192, 192)))):
    return scene(squares=squares)


def test_children_are_further_rows_in_the_images_pixels(nested):
    found = nested(pure())
    assert found.labels.tolist() == ["red"] + ["blue"] * 5
    assert found.class_ids.tolist() == [0, 2, 5, 5, 5, 5]
    assert found.parents.tolist() == [-1, -1, 1, 1, 1, 1]
    corners = [(x, y, x + 32, y + 32) for x in (128, 160) for y in (128, 160)]
    np.testing.assert_allclose(sorted(found.boxes[2:].tolist()), corners, atol=0.01)
    np.testing.assert_allclose(found.keypoints[2:, 0, :2], found.boxes[2:, :2], atol=0.01)
    assert not found.keypoints[:2].any()


def test_values_are_empty_where_a_stage_did_not_run(nested):
    colour, text, vector = map(nested(pure()).attributes.get, ("colour", "text", "vector"))
    assert colour.values.tolist() == ["red", "blue", "", "", "", ""]
    assert text.values.tolist() == ["", "", "B", "B", "B", "B"]
    assert not colour.scores[2:].any() and not text.scores[:2].any()
    np.testing.assert_allclose(vector.values[0], [0.5] * 4 + [0] * 8, atol=1e-6)
    assert not vector.values[1:].any()


def test_json_and_tensors_carry_it_all(nested):
    found = nested(pure())
    red, blue, child, *_ = found.to_dict()["detections"]
    assert red["attributes"].keys() == {"colour", "vector"} and "parent" not in red
    assert red["attributes"]["vector"].keys() == {"value"}
    assert blue["attributes"] == {"colour": {"value": "blue", "score": pytest.approx(0.962, 1e-2)}}
    assert (child["parent"], child["attributes"]["text"]["value"]) == (1, "B")
    assert detections_from(tensors_of(found), "").to_dict() == found.to_dict()
    assert found.to_supervision().data["text"].tolist()[2] == "B"
    assert (
        found.draw(pure()) != boxcar.Detections(*list(vars(found).values())[:8]).draw(pure())
    ).any()


def test_picking_rows_renumbers_their_parents(nested):
    found = nested(pure())
    assert found[1:3].parents.tolist() == [-1, 0]
    assert found[[0, 2]].parents.tolist() == [-1, -1]
    assert found[[2, 0]].attributes["text"].values.tolist() == ["B", ""]


def test_no_object_means_no_crop_and_no_decoding(nested):
    found = nested.stages(boxcar.Detections.none((9, 9)), lambda: pytest.fail("it decoded"))
    shapes = {name: each.shape for name, each in tensors_of(found).items()}
    assert (shapes["vector"], shapes["text_scores"], shapes["keypoints"]) == (
        (0, 12),
        (0,),
        (0, 2, 3),
    )


def test_a_child_in_two_crops_is_given_once_to_the_better_object(nested):
    twins = nested(pure())[[1, 1]]
    found = nested.stages(
        boxcar.Detections(*list(vars(twins).values())[:5]), lambda: np.asarray(pure())
    )
    assert found.parents.tolist() == [-1, -1, 0, 0, 0, 0]


def test_tiles_keep_each_objects_children(nested):
    whole, tile = nested(pure()), nested(pure().crop((0, 0, 256, 256)))
    merged = merge([whole, tile], [Bounds(0, 0, 256, 256)] * 2, agnostic=False)
    assert merged.parents.tolist() == [-1, -1, 1, 1, 1, 1]
    assert merged.attributes["text"].values.tolist() == ["", "", "B", "B", "B", "B"]


def sent(nested, due, change=lambda head: None):
    """The answer to a request with the crops of the usual picture's two squares."""
    whole = nested(pure())
    objects = boxcar.Detections(*list(vars(whole[:2]).values())[:5])
    payload = CropRequest(objects, due).encode(np.asarray(pure()), nested.manifest.then)
    line, _, pixels = payload.partition(b"\n")
    change(head := json.loads(line))
    request, frame = CropRequest.decode(json.dumps(head).encode() + b"\n" + pixels, nested.manifest)
    return nested.stages(request.objects, lambda: frame, due=request.due)


def test_a_frames_crops_get_what_its_photo_gets(nested):
    due = {key: [0, 1] for key in ("colour", "parts", "vector")}
    assert sent(nested, due).to_dict() == nested(pure()).to_dict()


def test_crops_may_come_with_the_keypoints_of_a_later_detector(entries, tmp_path):
    first = tiny_tasks.pose(tmp_path / "pose.onnx")
    run = InProcess(write_pipeline(tmp_path / "p.yaml", first, {"colour": entries["colour"]}))
    found = run(pure())
    widened = replace(found, keypoints=np.pad(found.keypoints, ((0, 0), (0, 15), (0, 0))))
    payload = CropRequest(widened, {"colour": [1]}).encode(np.asarray(pure()), run.manifest.then)
    objects = CropRequest.decode(payload, run.manifest)[0].objects
    np.testing.assert_array_equal(objects.keypoints, found.keypoints)


def test_only_the_crops_that_are_due_are_run(nested):
    found = sent(nested, {"colour": [1], "parts": [0]})
    assert found.attributes["colour"].values.tolist() == ["", "blue"]


@pytest.mark.parametrize(
    "change",
    [
        {"size": [2**20, 2**20]},
        {"size": [0, 5]},
        {"boxes": [[0, 0, 1, float("nan")]] * 2},
        {"boxes": [[0, 0, 1, 1]]},
        {"due": {"colour": [7]}},
        {"due": 5},
        {"patches": []},
        {"patches": [[0, 0, 9000, 9000]], "size": [9000, 9000]},
        {"labels": None},
    ],
)
def test_a_request_that_is_no_crops_is_refused(nested, change):
    with pytest.raises(boxcar.RequestError, match="not a frame's crops"):
        sent(nested, {"colour": [0]}, lambda head: head.update(change))


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [1, 0, 2, 4, 3]])
@pytest.mark.parametrize("degrees", [0, 25, -100])
def test_a_face_is_aligned_as_scikit_image_aligns_it(order, degrees):
    """InsightFace fits this similarity, and warps by it."""
    template = [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655)]
    template = np.array([*template, (70.7299, 92.2041)])
    pose = SimilarityTransform(scale=2, rotation=math.radians(degrees), translation=(200, 300))
    landmarks = pose(template) + np.random.default_rng(0).normal(0, 3, (5, 2))
    cut = aligned_face(np.zeros((9, 9, 3), np.uint8), landmarks[order])
    expected = estimate_transform("similarity", landmarks, template).params
    np.testing.assert_allclose(np.linalg.inv(cut.place), expected, atol=1e-6)
    assert cut.pixels.shape == (112, 112, 3)


def test_crops_have_a_limit_and_a_least_size(tiny_model, entries, tmp_path):
    then = {
        "few": entries["colour"] | {"max_crops": 1},
        "large": entries["colour"] | {"min_size": 65},
    }
    run = InProcess(write_pipeline(tmp_path / "p.yaml", tiny_model, then))
    found = run(pure())
    assert (found.left_out.tolist(), run.crops) == ([False, True], ["few"])
    assert found.to_dict()["detections"][1]["left_out"] is True


def test_crops_are_at_full_resolution(tiny_model, entries, tmp_path):
    """Shrunk for the detector, this square's one-pixel stripes would be mixed into purple."""
    pixels = np.array(pure([("red", 255, (64, 64, 128, 128))]).resize((1024, 1024), 0))
    pixels[256:512, 296:300] = (0, 0, 255)
    run = InProcess(write_pipeline(tmp_path / "p.yaml", tiny_model, {"text": entries["text"]}))
    found = run.stages(
        replace(run(pixels)[:1], boxes=np.float32([[292, 300, 308, 302]])), lambda: pixels
    )
    assert found.attributes["text"].values.tolist() == ["RBR"]


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("way", [1, -1])
def test_corners_in_any_order_give_the_upright_crop(first, way):
    flat = np.zeros((200, 200, 3), np.uint8)
    flat[90:110, 60:100], flat[90:110, 100:140] = (255, 0, 0), (0, 0, 255)
    turned = np.asarray(Image.fromarray(flat).rotate(-30, Image.Resampling.BILINEAR))
    cos, sin = math.cos(math.radians(30)), math.sin(math.radians(30))
    corners = corners_of(np.array([[-40.0, -10, 40, 10]]))[0] @ [[cos, sin], [-sin, cos]] + 100
    crop = straightened(turned, np.roll(corners[::way], first, axis=0)).pixels
    assert crop.shape == (20, 80, 3)
    assert crop[2:-2, 2:38, 0].min() > 250 and crop[2:-2, 42:-2, 2].min() > 250


def test_masks_and_rotated_boxes_join_and_a_turned_crops_objects_turn_back(tiny_model, tmp_path):
    inner = {"task": "detect", "for": "blue"}
    then = {
        "turned": inner | {"model": tiny_model, "crop": "corners", "square": True},
        "masked": inner | {"model": tiny_tasks.segment(tmp_path / "s.onnx"), "margin": 0.5},
    }
    found = InProcess(
        write_pipeline(tmp_path / "p.yaml", tiny_tasks.obb(tmp_path / "o.onnx"), then)
    )(pure())
    turned = found.boxes[found.class_ids == 5]
    centre = (turned[:, :2] + turned[:, 2:]).mean(axis=0) / 2
    np.testing.assert_allclose(centre, (160, 160), atol=1)
    assert len(found.corners) == len(found.masks) == len(found)
    assert all(found.mask(row).any() for row in range(len(found)))
    assert not found.mask(len(found) - 1)[:120].any()


@pytest.mark.thorough
def test_int8_is_fitted_on_the_crops_of_the_calibration_images(tiny_model, entries, tmp_path, log):
    then = {"text": entries["text"] | {"precision": "int8"}}
    file = write_pipeline(tmp_path / "p.yaml", tiny_model, then)
    photos = write_calibration(tmp_path / "photos")
    store = Repository(boxcar.build(file, tmp_path / "m", precision="int8", calibration=photos))
    model = store.manifest("detect", 1).then_models["text"]
    assert (model.precision, model.backend) == ("int8", "openvino") and model.agreement > 0.9


def test_versions_differ_in_their_stages_and_roll_back_whole(tiny_model, entries, tmp_path):
    def laid_out():
        return sorted(f"{each.parent.name}/{each.name}" for each in root.glob("*@*/[0-9]"))

    def build(keys, **flags):
        file = write_pipeline(tmp_path / "p.yaml", tiny_model, {k: entries[k] for k in keys}, **top)
        return Repository(boxcar.build(file, root, **CPU, **flags))

    root, top = tmp_path / "models", {"confidence": 0.5}
    build(["colour"])
    assert build(["colour"]).versions("detect") == [1]
    top = {}
    store = build(["text", "vector"], stage=True)
    assert laid_out() == ["detect@_crops/1", "detect@colour/1"]
    assert store.manifest("detect", 2).defaults.confidence == 0.25  # a deleted key is not kept
    store.promote("detect", 2, 1)
    assert laid_out() == ["detect@_crops/2", "detect@text/2", "detect@vector/2"]
    store.roll_back("detect")
    assert (laid_out(), store.own_models()) == (["detect@_crops/1", "detect@colour/1"], [])
    assert store.manifest("detect", 1).then_models["colour"].labels == NAMES
    store.remove("detect")
    assert [each.name for each in root.iterdir()] == ["blank"]


@pytest.mark.parametrize("side", [0, 2**19])
def test_a_crop_has_at_least_one_pixel_and_no_more_than_its_picture(side):
    corners = corners_of(np.float32([[0, 0, side, side]]))[0]
    assert 3 <= straightened(np.zeros((2, 20_000, 3), np.uint8), corners).pixels.size <= 120_000
