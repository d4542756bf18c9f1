"""Each kind of second stage, built as a pipeline builds it."""

import json

import numpy as np
import pytest
from PIL import Image

import boxcar
from boxcar.build.compiling import Job, compile_job
from boxcar.build.pipelines.keys import CropSettings
from boxcar.core.geometry import Resize
from boxcar.families.photos.built_in import built_in_photos, fitted
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime
from boxcar.steps.second_stages import text_in

from tests.support import tiny_stages as tiny
from tests.support.project import CPU
from tests.support.scenes import NAMES

CROP = np.full((30, 20, 3), (200, 100, 0), np.uint8)


def built(path, task, **settings):
    """The manifest, and a function that gives a crop's text and score."""
    graph = path.with_name("built.onnx")
    manifest = compile_job(Job.of(path, CropSettings.of(CPU | settings), task), graph)
    run = OnnxRuntime(graph, 1).candidates
    return manifest, lambda crop: text_in(
        run(fitted(crop, manifest.resize)[None]).rows, manifest.labels
    )


@pytest.mark.parametrize("last", [None, "Softmax", "LogSoftmax"])
def test_logits_and_probabilities_give_the_same_score(tmp_path, last):
    _, said = built(tiny.classifier(tmp_path / "m.onnx", last), "classify", labels=NAMES)
    assert said(CROP) == ("red", pytest.approx(tiny.probabilities(CROP)[0], abs=1e-5))


@pytest.mark.parametrize(("last", "classes", "label"), [("Sigmoid", 3, "0"), (None, 1, "1")])
def test_scores_of_their_own_get_no_softmax(tmp_path, last, classes, label):
    _, said = built(tiny.classifier(tmp_path / "m.onnx", last, classes=classes), "classify")
    assert said(CROP) == (label, pytest.approx(1 / (1 + np.exp(-4 * 200 / 255)), abs=1e-5))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"softmax": False},
        {"order": (2, 0, 1), "softmax": False},
        {"order": (0, 1, 2), "blank_last": True, "softmax": False},
    ],
)
def test_a_reader_of_each_layout_spells_runs_once(tmp_path, form):
    _, said = built(tiny.reader(tmp_path / "m.onnx", **form), "read")
    assert said(tiny.stripes("RR RGGB "))[0] == "RRGB"
    assert said(tiny.stripes(" ")) == ("", 0)


def test_a_readers_characters_may_be_digits_and_signs_in_a_file(tmp_path):
    (tmp_path / "keys.txt").write_bytes(b"\xef\xbb\xbf7\r\n#\r\n:\r\n")
    model = tiny.reader(tmp_path / "m.onnx", characters=None)
    assert built(model, "read", labels=tmp_path / "keys.txt")[1](tiny.stripes("RGB "))[0] == "7#:"
    with pytest.raises(boxcar.ModelError, match="does not list its characters"):
        built(model, "read")


HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.mark.parametrize(
    ("file", "config", "mode", "kept"),
    [
        (
            "config",
            {"pretrained_cfg": {"input_size": [3, 16, 16], "crop_pct": 0.9, **HALVES}},
            "center-crop",
            0.9,
        ),
        ("preprocessor_config", {"size": 16, "crop_pct": 0.875}, "center-crop", 0.875),
        (
            "preprocessor_config",
            {"size": {"shortest_edge": 32}, "do_center_crop": True, "crop_size": 16},
            "center-crop",
            0.5,
        ),
        ("preprocessor_config", {"size": {"height": 16, "width": 16}}, "stretch", 1),
    ],
)
def test_the_recipe_comes_from_the_files_beside_it(tmp_path, log, file, config, mode, kept):
    scaling = {f"image_{key}": values for key, values in HALVES.items()}
    (tmp_path / f"{file}.json").write_text(json.dumps(config | scaling))
    manifest, said = built(tiny.classifier(tmp_path / "m.onnx"), "classify")
    assert (manifest.resize.mode, manifest.resize.kept) == (mode, kept)
    assert said(CROP)[1] == pytest.approx(tiny.probabilities(CROP * 2.0)[0], abs=1e-5)
    assert "assume" not in log.text


def test_what_had_to_be_assumed_is_said(tmp_path, log):
    built(tiny.classifier(tmp_path / "m.onnx"), "classify", channel_order="bgr")
    assert "It had to assume the resize, stretch; the mean, (BGR - 0) / 255." in log.text


def test_a_centre_crop_equals_resizing_and_then_cutting():
    photo = built_in_photos()[1]  # 451x300
    resize = Resize("center-crop", 224, 224, antialias=True, cubic=True, kept=0.875)
    whole = np.asarray(Image.fromarray(photo).resize((384, 256), Image.Resampling.BICUBIC))
    np.testing.assert_array_equal(fitted(photo, resize), whole[16:240, 80:304])
    assert fitted(np.zeros((1, 2**20, 3), np.uint8), resize).shape == (224, 224, 3)


@pytest.mark.parametrize(("write", "task"), [(tiny.classifier, "classify"), (tiny.reader, "read")])
def test_a_lone_one_is_sent_to_a_pipeline(tmp_path, write, task):
    with pytest.raises(boxcar.ModelError, match=f"belongs under `then`.*task {task}"):
        boxcar.build(write(tmp_path / "m.onnx"), tmp_path / "models")
