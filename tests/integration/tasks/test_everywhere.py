"""Each task's shapes reach files, the gateway, streams and the evaluator."""

import csv
import io
import json

import numpy as np
import pytest
from benchmarks.fixtures.cameras import Redis
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import wait_for
from benchmarks.reliability.chaos import switch_versions
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import boxcar
from boxcar.core import rle
from boxcar.repository.store import Repository

from tests.support import tiny_tasks as tasks
from tests.support.browser import QUIET, give
from tests.support.gateways import serving, write_video
from tests.support.in_process import detect, run
from tests.support.scenes import EXPECTED, IMAGE, SQUARES, scene, write_calibration

KEYS = {"segment": "mask", "pose": "keypoints", "oriented": "corners"}
WRITERS = {"segment": tasks.segment, "pose": tasks.pose, "oriented": tasks.obb}


@pytest.fixture(scope="module")
def gateway(triton, program, tmp_path_factory):
    program("redis-server")
    folder = tmp_path_factory.mktemp("tasks")
    for name, write in WRITERS.items():
        boxcar.build(write(folder / f"{name}.onnx"), folder / "r", name=name, backend="onnxruntime")
    video = write_video(folder / "large.mp4", frames=2, scale=4)  # so that it is shrunk
    streams = [{"id": task, "source": str(video), "model": task} for task in WRITERS]
    with (
        Redis() as redis,
        serving(folder / "r", folder, streams, f"--redis={redis.url}") as running,
    ):
        running.redis = redis
        yield running


@pytest.mark.parametrize("task", KEYS)
def test_both_protocols(task, gateway):
    for url in (gateway.served.url, gateway.served.grpc_url):
        client = boxcar.Client(url, task)
        tasks.assert_finds_shapes(found := client.detect(IMAGE))
        assert KEYS[task] in found.to_dict()["detections"][0]
        assert len(client.detect(IMAGE, confidence=1)) == 0
        tasks.assert_finds_shapes(client.detect(IMAGE, classes="blue"), EXPECTED[1:])
        tasks.assert_finds_shapes(client.detect(IMAGE, max_detections=1), EXPECTED[:1])


@pytest.mark.parametrize("task", KEYS)
def test_the_gateway(task, gateway):
    direct = boxcar.Client(gateway.served.url, task).detect(IMAGE)
    route = f"/models/{task}/detect"
    assert json.loads(gateway.call("POST", route, IMAGE).body) == direct.to_dict()["detections"]
    picture = Image.open(io.BytesIO(gateway.call("POST", f"{route}?format=png", IMAGE).body))
    assert np.array_equal(picture, direct.draw(IMAGE))
    models = json.loads(gateway.call("GET", "/models").body)
    assert {model["name"]: model["task"] for model in models}[task] == task


def test_the_gateway_leaves_masks_out(gateway):
    found = json.loads(gateway.call("POST", "/models/segment/detect?masks=false", IMAGE).body)
    assert [set(each) for each in found] == [{"label", "class_id", "score", "box"}] * 2


@pytest.mark.parametrize("task", KEYS)
def test_detect_writes_them_and_eval_reads_them(task, gateway, photo, tmp_path):
    served = ("--url", gateway.served.url, "--model", task)
    files = {kind: tmp_path / f"out.{kind}" for kind in ("jsonl", "csv", "coco")}
    done = run("detect", photo, *served, *(f"--{kind}={path}" for kind, path in files.items()))
    assert done.returncode == 0, done.stderr
    found = boxcar.Client(gateway.served.url, task).detect(photo).to_dict()["detections"]
    assert json.loads(files["jsonl"].read_text())["detections"] == found
    first = next(csv.DictReader(files["csv"].read_text("utf-8-sig").splitlines()))
    cells = {
        "segment": lambda: first["mask"].lstrip("'") == found[0]["mask"]["counts"],
        "pose": lambda: json.loads(first["keypoints"]) == found[0]["keypoints"],
        "oriented": lambda: float(first["corner3_y"]) == found[0]["corners"][2][1],
    }
    assert cells[task]()

    done = run("eval", *served, "--annotations", files["coco"], "--images", tmp_path, "--json")
    (result,) = json.loads(done.stdout)["models"]
    assert (result["metric"] != "box", result["AP"]) == (True, 100)


def yolo_line(task, class_id, box, right):
    """With `right` false, the box is still right, but not the shape in it."""
    x1, y1, x2, y2 = box
    if task == "segment":
        numbers = [x1, y1, x2, y1, x2, y2, x1, y2] if right else [x1, y1, x2, y2, x1, y1 + 9]
    elif task == "oriented":
        corners = tasks.turned_corners(box)
        numbers = (corners if right else corners * (-1, 1) + (x1 + x2, 0)).ravel()
    else:
        centre, corner = [(x1 + x2) / 2, (y1 + y2) / 2], [x1, y1] if right else [x2, y2]
        far = centre if right else [x2 + 90, y1]
        numbers = [*centre, x2 - x1, y2 - y1, *(corner if right else far), 512, *far, 512]
    return " ".join(map(str, [class_id, *(np.array(numbers) / 256)]))


@pytest.mark.parametrize("task", KEYS)
def test_yolo_labels_of_each_task(task, gateway, photo, tmp_path):
    (tmp_path / "data.yaml").write_text(
        "names: [red, green, blue]\n" + "kpt_shape: [2, 3]" * (task == "pose")
    )
    results = []
    for right in (True, False):
        photo.with_suffix(".txt").write_text(yolo_line(task, 2, EXPECTED[1][2], right))
        flags = ("--annotations", tmp_path / "data.yaml", "--images", tmp_path, "--json")
        done = run("eval", "--url", gateway.served.url, "--model", task, *flags)
        results += json.loads(done.stdout)["models"]
    assert [(each["AP"] > 99, each["box_AP"]) for each in results] == [(True, 100), (False, 100)]


def test_annotations_of_boxes_alone_give_box_ap(gateway, photo, tmp_path):
    photo.with_suffix(".txt").write_text("0 0.375 0.125 0.25 0.25")
    flags = ("--annotations", tmp_path, "--images", tmp_path, "--json")
    done = run("eval", "--url", gateway.served.url, "--model", "segment", *flags)
    assert "lack what mask AP needs" in done.stderr
    assert json.loads(done.stdout)["models"][0]["metric"] == "box"


@pytest.mark.parametrize("task", KEYS)
def test_tiles_bring_their_shapes(task, gateway, tmp_path):
    box = (576, 256, 640, 320)  # a cell of the last tile, and too small for the whole image's
    scene(704, 448, [(*SQUARES[0][:2], box)]).save(tmp_path / "large.png")
    flags = ("--url", gateway.served.url, "--model", task, "--tile", 256, "--confidence", 0.8)
    (record,) = json.loads(run("detect", tmp_path / "large.png", *flags, "--json").stdout)
    (found,) = record["detections"]
    shapes = {
        "masks": np.array([found["mask"]["counts"]], object) if "mask" in found else None,
        **{key: np.array([found[key]]) for key in ("keypoints", "corners") if key in found},
    }
    columns = (np.array([found[key]]) for key in ("box", "score", "class_id", "label"))
    merged = boxcar.Detections(*columns, (704, 448), **shapes)
    assert KEYS[task] in found
    tasks.assert_finds_shapes(merged, [("red", 0.9, box)])


@pytest.mark.parametrize("task", KEYS)
def test_stream_events(task, gateway):
    wait_for(lambda: gateway.redis.events(task))
    found = gateway.redis.events(task)[0]["detections"]
    assert [KEYS[task] in each for each in found] == [True, True]
    whole = boxcar.Client(gateway.served.url, task).detect(scene().resize((1024, 1024), 0))
    if task == "segment":
        areas = [rle.area_of(each["mask"]["counts"]) for each in found]
        assert found[0]["mask"]["size"] == [1024, 1024]
        assert areas == pytest.approx(list(map(rle.area_of, whole.masks)), rel=0.05)
    else:
        shapes = [each[KEYS[task]] for each in found]
        np.testing.assert_allclose(shapes, getattr(whole, KEYS[task]), atol=4)


def test_the_page_draws_them(gateway, program):
    places = {  # in the image: on the shape, and beside it
        "segment": ((96, 32), (150, 32)),
        "pose": ((160, 160), (175, 160)),
        "oriented": (tasks.turned_corners(EXPECTED[1][2])[0], (160, 160)),
    }
    opacity = """(canvas, [x, y]) => canvas.getContext("2d")
        .getImageData(x / 256 * canvas.width, y / 256 * canvas.height, 1, 1).data[3]"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET
        ).new_page()
        for task, points in places.items():
            page.goto(gateway.url)
            page.locator("#model").select_option(task)
            give(page, IMAGE)
            expect(canvas := page.locator("#picture canvas")).to_be_visible(timeout=20_000)
            drawn = [canvas.evaluate(opacity, list(map(float, point))) > 0 for point in points]
            assert drawn == [True, False], task


@pytest.mark.thorough
def test_switching_versions_fails_no_request_and_can_change_the_task(triton, tmp_path):
    model = tasks.segment(tmp_path / "m.onnx")
    root = boxcar.build(model, tmp_path / "r", backend="onnxruntime")
    with Served("--repository", root) as served:
        answers = switch_versions(served, model, root, IMAGE, 1).answers
        assert {answer.status for answer in answers} == {200}
        boxcar.build(tasks.pose(model), root, backend="onnxruntime", reset=True)
        wait_for(lambda: "Serving version 3" in served.log)
        tasks.assert_finds_shapes(found := boxcar.Client(served.url).detect(IMAGE))
        assert found.keypoints is not None


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["segment", "pose", "oriented"])
def test_int8(task, tmp_path):
    calibration = write_calibration(tmp_path / "images")
    model = WRITERS[task](tmp_path / "m.onnx")
    root = boxcar.build(model, tmp_path / "r", precision="int8", calibration=calibration)
    assert Repository(root).manifest("detect", 1).agreement > 0.9
    tasks.assert_finds_shapes(detect(root, IMAGE), pixels=0.5, score=0.06)
