"""Feeding and decoding, against the makers' own code. Each runs in an environment of its own."""

import json
import os
import pickle
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import boxcar
from boxcar.families.export import Port
from boxcar.families.inputs import Inputs
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos, fitted
from boxcar.families.reading import Reading
from boxcar.families.second_stages.drawn_texts import written
from boxcar.families.second_stages.processors import stated_recipe
from boxcar.steps.text_reading import in_reading_order

from tests.support.environments import MAKERS, makers_python
from tests.support.tiny_stages import OnCrops
from tests.support.trained_stages import SLOT_CONFIG, plate_crops

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(1200)]  # it may install PyTorch first

# These cut a picture into patches, or into a shape of their own, which a recipe cannot describe.
REFUSED = {"donut-swin", "imagegpt", "perceiver", "pp_lcnet", "shieldgemma2", "siglip2", "textnet"}
BACKWARDS = ["مالس", "1234 ةرايس", "םולש", "AB 12"]


def run_script(environment, script, *arguments):
    variables = os.environ | {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(arguments[0])}
    command = [makers_python(environment), MAKERS / script, *arguments]
    return subprocess.check_output(command, env=variables, text=True)


def save(pictures, folder):
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number:03}.png")


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    """The pictures, and each maker's cases with the tensors that it made of them."""
    person, cat, _ = built_in_photos()
    pictures, folder, cases = [cat, person[:371, 120:281]], tmp_path_factory.mktemp("fed"), []
    save(pictures, folder)
    run_script("pytorch", "classifiers.py", folder)
    with (folder / "cases.pickle").open("rb") as file:
        while file.peek(1):
            cases.append(pickle.load(file))
    return pictures, cases


def our_tensors(config, preprocessor, pictures):
    """Returns the tensors, and what one level of a pixel comes to in them."""
    height, width = config.get("imgsz", (0, 0))
    task = "classify" if width else None
    export = SimpleNamespace(
        config=config, preprocessor=preprocessor, task=task, width=width, height=height
    )
    recipe = stated_recipe(export).recipe
    export.width, export.height = recipe.size
    export.overrides, export.fixed_size = Overrides(), True
    resize = Reading(SimpleNamespace(export=export), recipe).resize
    inputs = Inputs(Port("x", np.dtype(np.float32), (1, 3, None, None)), ())
    return [inputs.feed(fitted(each, resize), recipe)["x"][0] for each in pictures], 1 / min(
        recipe.std
    )


@pytest.mark.parametrize("maker", ["transformers", "timm", "ultralytics"])
def test_a_classifier_is_fed_as_its_maker_feeds_it_or_is_refused(maker, fed):
    pictures, cases = fed
    followed, refused, wrong = [], [], []
    for _, config, file, planes in (each for each in cases if each[0] == maker):
        try:
            ours, level = our_tensors(config, file, pictures)
        except boxcar.ModelError:
            refused.append((config.get("model_type"), file))
            continue
        followed.append(config.get("model_type"))
        for mine, (shape, theirs) in zip(ours, planes or (), strict=bool(planes)):
            levels = abs(mine[..., ::5, ::5] - theirs) / level if mine.shape == shape else [np.inf]
            # torchvision and Pillow round differently, and break the nearest pixel's ties so too.
            if np.mean(levels) > 1 or (np.max(levels) > 4 and file.get("resample") != 0):
                wrong.append((config, file))
    print(f"{maker}: {len(followed)} files are followed, and {len(refused)} refused")
    assert not wrong and len(followed) >= 2
    # No other processor is refused, but for odd mixes of keys.
    assert {
        model_type for model_type, file in refused if "crop_size" not in file and "size" not in file
    } <= REFUSED
    assert len(refused) < len(followed) / 3
    assert not REFUSED & set(followed)


@pytest.fixture(scope="module")
def read(shared, tmp_path_factory):
    """Crops of one row each, what the makers read in them, and their folder."""
    folder, models = tmp_path_factory.mktemp("read"), shared / "models/crops"
    lines = [written("Bay 7, " * count + "end") for count in (1, 4, 9)]
    long_line = np.asarray(Image.open(shared / "data/awkward/long_line.png").convert("RGB"))
    save(crops := [*plate_crops(shared).values(), *lines, long_line], folder)
    (folder / "config.yaml").write_text(SLOT_CONFIG)
    (folder / "backwards.json").write_text(json.dumps(BACKWARDS))
    files = (models / "text_reader.onnx", models / "slot_reader.onnx", folder / "config.yaml")
    printed = run_script("readers", "readers.py", folder, *files)
    return crops, json.loads(printed.splitlines()[-1]), folder


@pytest.mark.parametrize("name", ["v4", "v6"])
def test_a_paddle_reader_reads_what_rapidocr_reads(name, read, shared, tiny_model, tmp_path):
    crops, said, _ = read
    model = said["own_reader"] if name == "v6" else shared / "models/crops/text_reader.onnx"
    reader = OnCrops(tmp_path, tiny_model, it={"model": model, "task": "read"})
    ours = [reader(each)["it"] for each in crops]
    # Their padding is 127.5, which pixels cannot hold, so a character that is in doubt may differ.
    pairs = [(a, b) for a, b in zip(ours, said[name], strict=True) if a[0] == b[0].strip()]
    print(f"{name}: {len(pairs)} of {len(crops)} texts are the same")
    assert len(pairs) >= len(crops) - 1
    assert [text for text, _ in ours[-4:]] == [text.strip() for text, _ in said[name][-4:]]
    assert max(abs(a[1] - b[1]) for a, b in pairs) < 0.02


def test_a_direction_classifier_says_what_rapidocr_says(read, shared, tiny_model, tmp_path):
    crops, said, _ = read
    recipe = {"size": "192x48", "resize": "line", "channel_order": "bgr", "mean": 0.5, "std": 0.5}
    entry = {"model": shared / "models/crops/text_angle.onnx", "labels": ["0", "180"], **recipe}
    angle = OnCrops(tmp_path, tiny_model, it=entry | {"task": "classify"})
    for crop, (label, score) in zip(crops, said["angle"], strict=True):
        assert angle(crop)["it"] == (label, pytest.approx(score, abs=0.02))


@pytest.mark.parametrize("has_config", [True, False])
def test_a_slot_reader_reads_what_fast_plate_ocr_reads(
    has_config, read, shared, tiny_model, tmp_path
):
    crops, said, folder = read
    labels = folder / "config.yaml" if has_config else "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
    entry = {"model": shared / "models/crops/slot_reader.onnx", "task": "read", "labels": labels}
    reader = OnCrops(tmp_path, tiny_model, it=entry)
    assert [reader(each)["it"][0] for each in crops] == [t.replace("_", "") for t in said["slots"]]


def test_right_to_left_texts_are_turned_as_rapidocr_turns_them(read):
    assert list(map(in_reading_order, BACKWARDS)) == read[1]["forwards"]
