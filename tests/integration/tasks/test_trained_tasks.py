"""Trained segmentation, pose and oriented-box models give what Ultralytics gives."""

import json
import shutil

import numpy as np
import onnx
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.matching import shapes_agreement
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

import boxcar
from boxcar.core.manifest import Limits
from boxcar.repository.store import Repository
from boxcar.vision.decode import decode

from tests.support.in_process import run
from tests.support.project import FREE
from tests.support.scenes import encoded, oriented

pytestmark = pytest.mark.thorough

MODELS = ["yolov8n_seg", "yolo11n_pose", "nano_obb"]
PEOPLE = "000000005001.jpg"


@pytest.fixture(scope="module")
def repository(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    for name in MODELS:
        boxcar.build(shared / f"models/{name}.onnx", root, name=name)
    return root


@pytest.fixture(scope="module")
def served(triton, repository):
    with Served("--repository", repository) as running:
        yield running


@pytest.mark.parametrize(("concurrency", "count"), [(1, 10), (16, 40)], ids=["alone", "loaded"])
@pytest.mark.parametrize("name", MODELS)
def test_golden_shapes(name, concurrency, count, served, shared):
    golden = dict(list(json.loads((shared / f"golden/{name}.json").read_text()).items())[:count])
    paths = [shared / "data/coco/images" / image for image in golden]
    found = boxcar.Client(served.url, name).detect_many(
        paths, concurrency=concurrency, confidence=0.2
    )
    matched, total = shapes_agreement(dict(zip(golden, found, strict=True)), golden)
    assert matched >= 0.97 * total > 0


@pytest.mark.parametrize(
    ("name", "annotations", "metric", "expected"),
    [
        ("yolov8n_seg", "instances_masks", "mask", 25.30),
        ("yolo11n_pose", "person_keypoints", "keypoint", 40.33),
    ],
)
def test_average_precision(name, annotations, metric, expected, served, shared):
    coco = shared / "data/coco"
    flags = ("--annotations", coco / f"{annotations}.json", "--images", coco / "images")
    done = run("eval", "--url", served.url, "--model", name, *flags, "--json")
    (result,) = json.loads(done.stdout)["models"]
    assert (result["metric"], result["AP"]) == (metric, pytest.approx(expected, abs=0.3))


@pytest.fixture(scope="module")
def golden_mask_ap(shared):
    """That of Ultralytics' own masks, which go down to a score of 0.2."""
    truth = COCO(str(shared / "data/coco/instances_masks.json"))
    golden = json.loads((shared / "golden/yolov8n_seg.json").read_text())
    ids = {each["name"]: each["id"] for each in truth.cats.values()}
    found = [
        {"image_id": image["id"], "category_id": ids[label], "score": score}
        | {"segmentation": {"size": [image["height"], image["width"]], "counts": counts}}
        for image in truth.imgs.values()
        for label, score, *_, counts in golden[image["file_name"]]
    ]
    evaluation = COCOeval_faster(truth, truth.loadRes(found), "segm")
    evaluation.run()
    return 100 * evaluation.stats[0]


def mask_ap(url, name, shared):
    coco = shared / "data/coco"
    flags = ("--annotations", coco / "instances_masks.json", "--images", coco / "images")
    done = run("eval", "--url", url, "--model", name, *flags, "--confidence=0.2", "--json")
    return json.loads(done.stdout)["models"][0]["AP"]


def test_mask_ap_of_the_surer_objects(served, shared, golden_mask_ap):
    assert golden_mask_ap > 15
    assert mask_ap(served.url, "yolov8n_seg", shared) == pytest.approx(golden_mask_ap, abs=0.1)


def test_int8_from_sixteen_photos_loses_at_most_one_point(triton, shared, golden_mask_ap, tmp_path):
    for photo in sorted((shared / "data/calibration").glob("*.jpg"))[:16]:
        shutil.copy(photo, tmp_path)
    int8 = {"precision": "int8", "calibration": tmp_path}
    with boxcar.serve(shared / "models/yolov8n_seg.onnx", **int8, **FREE) as server:
        assert mask_ap(server.url, "detect", shared) >= golden_mask_ap - 1


@pytest.mark.parametrize("name", MODELS)
def test_a_rotated_photo(name, served, shared):
    client, photo = (
        boxcar.Client(served.url, name),
        Image.open(shared / "data/coco/images" / PEOPLE),
    )
    upright = client.detect(encoded(photo)).to_dict()
    assert client.detect(oriented(photo, 6, "PNG")).to_dict() == upright
    assert upright["detections"]


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("name", MODELS)
def test_a_large_jpeg_is_decoded_smaller_and_still_right(
    name, orientation, served, repository, shared
):
    client, photo = (
        boxcar.Client(served.url, name),
        Image.open(shared / "data/coco/images" / PEOPLE),
    )
    jpeg = oriented(photo.resize((4000, 3000)), orientation, "JPEG", quality=95)
    resize = Repository(repository).manifest(name, 1).resize
    reduced = decode(jpeg, Limits(), resize)
    large, small, times = client.detect(jpeg), client.detect(reduced.pixels), reduced.reduction
    assert (large.size, len(large), times > 1) == ((4000, 3000), len(small), True) and len(large)
    np.testing.assert_allclose(large.boxes, small.boxes * times, atol=0.5)
    if large.masks is not None:
        for index in range(len(large)):
            own, enlarged = large.mask(index), small.mask(index).repeat(times, 0).repeat(times, 1)
            assert (own & enlarged).sum() / (own | enlarged).sum() > 0.93
    elif large.keypoints is not None:
        np.testing.assert_allclose(large.keypoints, small.keypoints * (times, times, 1), atol=0.5)
    else:
        np.testing.assert_allclose(large.corners, small.corners * times, atol=0.5)


def test_leaving_masks_out_changes_no_box(served, shared):
    client, photo = boxcar.Client(served.url, "yolov8n_seg"), shared / "data/coco/images" / PEOPLE
    full, bare = client.detect(photo), client.detect(photo, masks=False)
    assert bare.masks is None and len(full.masks) == len(bare) > 0
    np.testing.assert_allclose(bare.boxes, full.boxes, atol=0.01)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("yolov8n_seg", ["boxcar_floor", "boxcar_mask_floor"]), ("yolo11n_pose", ["boxcar_floor"])],
)
def test_shapes_are_computed_only_where_they_are_wanted(name, inputs, repository):
    graph = onnx.load(Repository(repository).graph(name, 1)).graph
    assert [each.name for each in graph.input] == ["pixels", *inputs]
