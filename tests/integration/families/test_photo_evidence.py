"""What real photos confirm, correct and refuse."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import boxcar
from boxcar.build.inspection import write_draft
from boxcar.build.settings import BuildSettings
from boxcar.families.analysis import analyse
from boxcar.families.overrides import Overrides
from boxcar.families.registry import FAMILIES
from boxcar.graph.model_file import load_model
from boxcar.vision.images import as_rgb

from tests.support import trained_cuts as cuts
from tests.support.golden import ZOO
from tests.support.in_process import detect, error_line, inspected, run
from tests.support.project import replace_in, thorough

TRAINED = {f"zoo/{name}": family for name, family in ZOO.items() if "3_bins" not in name}
TRAINED |= {"yolo11n": "ultralytics", "nano_v8": "ultralytics", "yolox_nano": "yolox"}

TRAINED |= {"yolov8n_seg": "ultralytics-segment", "nano_obb": "ultralytics-obb"}
TRAINED |= {"yolo11n_pose": "ultralytics-pose"}
ALSO_RIGHT = {"yolo11n_pose": "yolo-landmarks"}
QUICK = ("nano_v8", "zoo/yolov5_lite_undecoded", "zoo/ultraface_rfb320")


@pytest.fixture
def models(shared):
    return lambda name: shared / f"models/{name}.onnx"


@pytest.fixture
def photos(shared, tmp_path):
    """A folder with a fifth of the annotated photos."""
    (folder := tmp_path / "photos").mkdir()
    for photo in sorted((shared / "data/coco/images").glob("*.jpg"))[::5]:
        shutil.copy(photo, folder)
    return folder


@pytest.mark.parametrize("name", [n if n in QUICK else thorough(n) for n in TRAINED])
def test_a_wrong_scale_or_family_is_refused(name, models):
    path = models(name)
    model = load_model(path)
    right = analyse(path, model, Overrides())
    assert (right.family.name, right.verdict.consistency > 0.5) == (TRAINED[name], True)
    wrong_scale = {"mean": (0,) * 3, "std": (1 if right.recipe.is_scaled else 255,) * 3}
    fitting = [key for key, kind in FAMILIES.items() if kind(right.family.export).fits()]
    wrong = [key for key in fitting if key not in (TRAINED[name], ALSO_RIGHT.get(name))]
    for forced in (wrong_scale, *({"family": key} for key in wrong)):
        with pytest.raises(boxcar.ModelError, match=f"bear out {TRAINED[name]}|its task is"):
            analyse(path, model, Overrides(**forced))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ALSO_RIGHT)
def test_a_second_family_that_is_accepted_gives_the_same_answers(name, models, photos, tmp_path):
    roots = [
        boxcar.build(models(name), tmp_path / family, family=family, device="cpu")
        for family in (TRAINED[name], ALSO_RIGHT[name])
    ]
    objects = 0
    for photo in sorted(photos.iterdir())[:10]:
        own, other = (detect(root, photo.read_bytes()) for root in roots)
        for column in ("boxes", "scores", "keypoints"):
            np.testing.assert_allclose(getattr(other, column), getattr(own, column), atol=0.01)
        objects += len(own)
    assert objects


def test_another_task_is_refused_even_if_forced(models):
    with pytest.raises(boxcar.ModelError, match="its task is oriented"):
        inspected(models("nano_obb"), family="ultralytics")


def test_no_verify_overrides_and_says_so(models, log):
    found = inspected(models("zoo/yolov5_lite_undecoded"), family="yolov5", no_verify=True)
    assert (found.family, found.confirmed) == ("yolov5", False)
    assert "no photo has checked" in log.text


def test_the_other_scale_is_taken_and_said(models, log):
    found = inspected(models("zoo/yolox_nano_legacy"))
    assert "bear out yolox, fed (RGB - 123.675" in log.text
    assert set(found.assumed) == {"resize", "channel order", "mean"}


def test_a_usual_model_gets_no_warning(models, log):
    assert inspected(models("yolox_nano")).confirmed
    assert "WARNING" not in log.text


def test_a_model_of_other_objects_is_confirmed_by_samples(models, photos, monkeypatch, log):
    textures = [
        np.random.default_rng(seed).integers(90, 140, (300, 400, 3), np.uint8) for seed in (0, 1)
    ]
    monkeypatch.setattr("boxcar.families.analysis.built_in_photos", lambda: textures)
    assert not inspected(models("nano_v8")).confirmed
    assert "--sample" in log.text
    assert inspected(models("nano_v8"), sample=photos).confirmed


def test_wrong_priors_are_refused(models):
    sides = (12, 24, 48, 96, 192, 384)  # three quarters of its own
    with pytest.raises(boxcar.ModelError, match="its anchors are not those given"):
        inspected(models("zoo/retinaface"), anchors=[(side, side) for side in sides], size=320)


def test_anchors_that_no_photo_proves_are_not_served(models, monkeypatch):
    blank = [np.full((300, 400, 3), level, np.uint8) for level in (90, 140)]
    monkeypatch.setattr("boxcar.families.analysis.built_in_photos", lambda: blank)
    with pytest.raises(boxcar.ModelError, match=r"relative to anchors.*--sample.*--anchors"):
        inspected(models("zoo/retinaface"), size=320)


def test_a_contract_with_the_wrong_origin_is_told_the_right_one(models, tmp_path):
    model, contract = models("zoo/picodet_s_320"), tmp_path / "contract.yaml"
    write_draft(model, BuildSettings(), contract)
    replace_in(contract, "centre: 0.5", "centre: 0")
    with pytest.raises(boxcar.ModelError, match=r"grid\.centre: 0\.5\. Correct the contract"):
        inspected(model, contract=contract)


def test_a_graph_with_nms_inside_is_shown_to_batch(models):
    found = inspected(models("zoo/yolov9n_wholebody25_post"))
    assert (found.batches, found.width, found.height, found.resize) == (True, 640, 480, "stretch")


def test_annotations_choose_the_recipe(models, photos, shared, tmp_path):
    model = cuts.taking_bgr(models("nano_v8"), tmp_path / "bgr.onnx")
    flags = ("--sample", photos, "--annotations", shared / "data/coco/instances.json")
    done = run("build", model, "--repository", tmp_path / "r", "--size=256", "--std=1", *flags)
    table = [line.split() for line in done.stderr.splitlines() if line.startswith("(")]
    assert [row[0] for row in table if row[-1] == "chosen"] == ["(BGR"], done.stderr
    assert {"(RGB", "(BGR"} == {row[0] for row in table}
    assert {"letterbox", "top-left", "stretch"} == {row[5] for row in table}


@pytest.mark.thorough
def test_annotations_serve_a_model_with_no_names(models, photos, shared):
    annotations = shared / "data/coco/instances.json"
    found = inspected(
        models("zoo/picodet_s_320"), sample=photos, annotations=annotations, resize="stretch"
    )
    (chosen,) = [each for each in found.recipes if each["chosen"]]
    assert chosen["input"].startswith("(RGB - 123.675")
    assert chosen["ap"] > 20 and not found.assumed


@pytest.mark.thorough
def test_annotations_of_other_objects_choose_nothing(models, photos, shared, log):
    annotations = shared / "data/coco/instances.json"
    found = inspected(models("zoo/ultraface_rfb320"), sample=photos, annotations=annotations)
    assert "they choose nothing" in log.text
    assert found.assumed["mean"] == "(RGB - 127) / 128"


def test_draw_shows_the_boxes(models, shared, tmp_path):
    name, rows = next(iter(json.loads((shared / "golden/nano_v8.json").read_text()).items()))
    photo = shutil.copy(shared / "data/coco/images" / name, tmp_path / "photo.jpg")
    flags = ("inspect", models("nano_v8"), "--sample", photo, "--draw")
    assert run(*flags, tmp_path / "out.png").returncode == 0
    changed = (np.asarray(Image.open(tmp_path / "out.png")) != as_rgb(photo)).any(axis=2)
    left, top, _, bottom = map(round, rows[0][2:])
    assert changed[top:bottom, left - 1 : left + 3].any(axis=1).all() and changed.mean() < 0.3
    assert "would write over a sample" in error_line(run(*flags, photo), 2)
