"""What real photos confirm, correct and refuse."""

import json
import shutil
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

import boxcar
from boxcar.build.inspection import write_draft
from boxcar.build.settings import BuildSettings
from boxcar.families.analysis import analyse
from boxcar.families.overrides import Overrides
from boxcar.families.photos import margins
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


@pytest.fixture
def no_built_in_objects(monkeypatch):
    """Makes any model one whose objects are not in the built-in photos."""
    blank = [np.full((300, 400, 3), level, np.uint8) for level in (90, 140)]
    monkeypatch.setattr("boxcar.families.analysis.built_in_photos", lambda: blank)


def from_skimage(name):
    return str(files("skimage") / "data" / name)


def from_one_camera(photo, folder):
    """A folder with eight copies of the photo."""
    for number in range(8):
        shutil.copy(photo, folder / f"{number}.jpg")
    return folder


def last_flags(refusal):
    """The settings on the last line of a refusal."""
    words = str(refusal.value).splitlines()[-1].split()
    keys = (flag.removeprefix("--").replace("-", "_") for flag in words[::2])
    return dict(zip(keys, words[1::2], strict=True))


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
        with pytest.raises(boxcar.ModelError, match=f"confirm {TRAINED[name]}|its task is"):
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
    assert "confirm yolox, fed (RGB - 123.675" in log.text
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


@pytest.mark.parametrize(
    ("right", "wrong"), [(0.0, 0.66), (0.0, 0.56), (0.2, 0.63), (0.33, 0.62), (0.43, 0.85)]
)
def test_the_best_that_wrong_readings_were_measured_at_only_refuses(right, wrong):
    assert margins.is_contested(right, wrong)
    assert not margins.is_decisive(wrong, right)


@pytest.mark.parametrize(
    ("name", "photo"), [("zoo/nanodet_m_320", "moon.png"), ("zoo/ultraface_rfb320", "text.png")]
)
def test_a_misleading_sample_does_not_change_the_reading(name, photo, models):
    """The moon favours NanoDet's wrong scale, and the text favours UltraFace's wrong columns."""
    path = models(name)
    model = load_model(path)
    usual = analyse(path, model, Overrides())
    misled = analyse(path, model, Overrides(), [as_rgb(from_skimage(photo))])
    assert (misled.family.layout, misled.recipe) == (usual.family.layout, usual.recipe)
    assert misled.verdict.consistency >= margins.DECISIVE


@pytest.mark.usefixtures("no_built_in_objects")
def test_a_thin_lead_is_refused_with_a_way_to_serve_each_reading(models):
    model, moon = models("zoo/nanodet_m_320"), from_skimage("moon.png")
    with pytest.raises(boxcar.ModelError, match=r"but not clearly.*--sample.*--no-verify") as error:
        inspected(model, sample=moon)
    flags = last_flags(error)
    assert (flags["mean"], flags["std"]) == ("0", "1/255")
    assert inspected(model, sample=moon, **flags).confirmed
    assert inspected(model, sample=moon, no_verify=True).assumed["mean"].startswith("(BGR - 103.53")


@pytest.mark.usefixtures("no_built_in_objects")
def test_a_thin_lead_of_another_layout_is_refused(models):
    with pytest.raises(boxcar.ModelError, match=r"(?s)not clearly.*with yxyx.*--contract FILE"):
        inspected(models("zoo/ultraface_rfb320"), sample=from_skimage("text.png"))


@pytest.mark.usefixtures("no_built_in_objects")
def test_anchors_that_scatter_only_a_little_less_are_not_taken(models, shared, tmp_path):
    """On this photo, the anchors for number plates scatter 0.73 times as much as the right ones."""
    sample = from_one_camera(shared / "data/coco/images/000000406129.jpg", tmp_path)
    with pytest.raises(boxcar.ModelError, match=r"(?s)but not clearly.*--anchors 24,24,48,48,"):
        inspected(models("zoo/retinaface"), sample=sample)


@pytest.mark.usefixtures("no_built_in_objects")
def test_guessed_anchors_must_clearly_beat_the_other_published_ones(models, shared):
    model, photo = models("zoo/retinaface"), shared / "data/calibration/000000001268.jpg"
    right = "16,16,32,32,64,64,128,128,256,256,512,512"
    with pytest.raises(boxcar.ModelError, match=f"(?s)which anchors it has.*--anchors {right}"):
        inspected(model, sample=photo)
    assert inspected(model, sample=photo, anchors=right).confirmed


@pytest.mark.usefixtures("no_built_in_objects")
def test_anchors_that_no_photo_proves_are_not_served(models):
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
