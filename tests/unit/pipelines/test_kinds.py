"""Classifiers, regressions and models with several heads, built as a pipeline builds them."""

import json
import re
from functools import partial

import numpy as np
import pytest
from PIL import Image

import boxcar
from boxcar.core.geometry import Resize
from boxcar.families.photos.built_in import built_in_photos, fitted

from tests.support import tiny_stages as tiny
from tests.support.in_process import run
from tests.support.scenes import NAMES
from tests.support.tiny_stages import PLAIN, OnCrops

CROP = np.full((30, 20, 3), (200, 100, 0), np.uint8)
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.fixture
def built(tmp_path, tiny_model):
    return partial(OnCrops, tmp_path, tiny_model)


def entry(model, task="classify", **keys):
    return {"model": model, "task": task, **keys}


def of_colour(*levels):
    return np.full((20, 20, 3), levels, np.uint8)


@pytest.mark.parametrize("last", [None, "Softmax", "LogSoftmax"])
def test_logits_and_probabilities_give_the_same_score(built, tmp_path, last):
    said = built(it=entry(tiny.classifier(tmp_path / "m.onnx", last), labels=NAMES, **PLAIN))
    assert said(CROP)["it"] == ("red", pytest.approx(tiny.probabilities(CROP)[0], abs=1e-5))


@pytest.mark.parametrize(("last", "keys"), [("Sigmoid", {}), (None, {"multi_label": True})])
def test_classes_that_hold_together_are_all_given_best_first(built, tmp_path, last, keys):
    model = tiny.classifier(tmp_path / "m.onnx", last)
    usual = entry(model, labels=["helmet", "vest", "gloves"], mean=0.5, std=0.5, **keys)
    said = built(it=usual, strict=usual | {"threshold": 0.97})
    assert said(of_colour(230, 255, 0)) == {
        "it": ("vest,helmet", pytest.approx(0.982, abs=1e-3)),
        "strict": ("vest", pytest.approx(0.982, abs=1e-3)),
    }
    assert said(of_colour(0, 0, 0))["it"] == ("", 0)


def test_a_sigmoid_may_be_set_to_give_its_best_class(built, tmp_path):
    model = tiny.classifier(tmp_path / "m.onnx", "Sigmoid")
    assert built(it=entry(model, multi_label=False, labels=NAMES, **PLAIN))(CROP)["it"][0] == "red"


def test_a_softmax_cannot_have_classes_that_hold_together(built, tmp_path):
    with pytest.raises(boxcar.ModelError, match="scores sum to 1"):
        built(it=entry(tiny.classifier(tmp_path / "m.onnx", "Softmax"), multi_label=True, **PLAIN))


@pytest.mark.parametrize(("last", "keys"), [(None, {"labels": ["0", "1"]}), ("Sigmoid", {})])
def test_one_score_is_that_of_the_second_of_two_classes(built, tmp_path, last, keys):
    said = built(it=entry(tiny.classifier(tmp_path / "m.onnx", last, classes=1), **keys, **PLAIN))
    assert said(CROP)["it"] == ("1", pytest.approx(1 / (1 + np.exp(-4 * 200 / 255)), abs=1e-5))


def test_a_regression_gives_its_own_numbers(built, tmp_path):
    said = built(age=entry(tiny.regressor(tmp_path / "m.onnx"), "regress", **PLAIN))
    ages = [said(of_colour(level, 0, 0))["age"].tolist() for level in (0, 128)]
    np.testing.assert_allclose(ages, [[30], [60.118]], atol=1e-3)


@pytest.mark.parametrize(
    ("bias", "keys", "config"),
    [
        (30, {}, {}),
        (30, {"labels": ["young", "old"]}, {}),
        (-20, {}, {}),
        (0, {}, {"problem_type": "regression"}),
    ],
)
def test_a_measure_is_refused_as_a_class(built, tmp_path, bias, keys, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(boxcar.ModelError, match="the task regress"):
        built(age=entry(tiny.regressor(tmp_path / "m.onnx", bias=[bias]), **keys, **PLAIN))


def test_the_heads_of_one_model_run_once_and_share_its_recipe(built, tmp_path):
    model = tiny.two_heads(tmp_path / "m.onnx")
    said = built(
        vector=entry(model, "embed", output="means"),
        colour=entry(model, output="logits", labels=NAMES, **PLAIN),
        red=entry(model, "regress", output="red"),
    )
    values = said(CROP)
    assert said.crops == ["vector"] and len(said.manifest.then_models) == 1
    assert values["colour"] == ("red", pytest.approx(tiny.probabilities(CROP)[0], abs=1e-5))
    np.testing.assert_allclose(values["vector"], np.array([2, 1, 0]) / 5**0.5, atol=1e-5)
    np.testing.assert_allclose(values["red"], [200 / 255], atol=1e-5)


@pytest.mark.parametrize("other", [{"margin": 0.1}, {"channel_order": "bgr"}, {"for": "red"}])
def test_entries_with_other_crops_or_recipes_run_apart(built, tmp_path, other):
    usual = entry(tiny.two_heads(tmp_path / "m.onnx"), output="logits", **PLAIN)
    assert built(a=usual, b=usual | other).manifest.then_models.keys() == {"a", "b"}


def test_one_of_several_outputs_must_be_named(built, tmp_path):
    with pytest.raises(boxcar.ModelError, match="Name one of logits, means, red as the `output`"):
        built(it=entry(tiny.two_heads(tmp_path / "m.onnx"), **PLAIN))


@pytest.mark.parametrize("task", ["classify", "embed", "regress"])
def test_with_no_recipe_it_is_refused_with_lines_that_can_be_pasted(tiny_model, tmp_path, task):
    tiny.classifier(tmp_path / "m.onnx")
    text = f"model: {tiny_model}\nthen:\n  it:\n    model: m.onnx\n    task: {task}\n"
    (file := tmp_path / "p.yaml").write_text(text)
    refused = run("build", file, "--repository", tmp_path / "models", "--backend=onnxruntime")
    message, *recipes = refused.stderr[refused.stderr.index("error:") :].split("\n\n")
    assert refused.returncode == 1 and "line 4: Cannot serve m.onnx: nothing says how" in message
    fed = set()
    for lines in recipes:
        file.write_text(text + re.sub(r"(?m)^  ", "    ", lines))
        (stage,) = json.loads(run("inspect", file, "--json").stdout)["then"]
        assert not stage["model"]["assumed"]
        fed.add(stage["model"]["changes"][0].partition("makes ")[2].partition(" of")[0])
    assert fed == {
        "(RGB - 123.675,116.28,103.53) / 58.395,57.12,57.375",
        "(RGB - 0) / 255",
        "(RGB - 127.5) / 127.5",
        "(BGR - 0) / 1",
        "(BGR - 127.5) / 127.5",
    }


def test_one_key_of_the_recipe_keeps_the_defaults_of_the_others(built, tmp_path, log):
    built(it=entry(tiny.classifier(tmp_path / "m.onnx"), channel_order="bgr"))
    assert "It had to assume the resize, stretch; the mean, (BGR - 0) / 255." in log.text


@pytest.mark.parametrize(
    ("file", "config", "mode", "kept"),
    [
        ("config", {"crop_pct": 0.9}, "center-crop", 0.9),
        ("config", {}, "center-crop", 0.875),
        ("config", {"crop_mode": "squash"}, "squash", 0.875),
        ("config", {"crop_mode": "border", "crop_pct": 1}, "border", 1),
        ("preprocessor_config", {"size": 16, "crop_pct": 0.8}, "center-crop", 0.8),
        (
            "preprocessor_config",
            {"size": 32, "do_center_crop": True, "crop_size": 16},
            "center-crop",
            0.5,
        ),
        ("preprocessor_config", {"size": {"height": 16, "width": 16}}, "stretch", 1),
    ],
)
def test_the_recipe_comes_from_the_files_beside_it(built, tmp_path, log, file, config, mode, kept):
    of_timm = {"input_size": [3, 16, 16], "mean": [0.5] * 3, "std": [0.5] * 3} | config
    content = {"pretrained_cfg": of_timm} if file == "config" else config | HALVES
    (tmp_path / f"{file}.json").write_text(json.dumps(content))
    said = built(it=entry(tiny.classifier(tmp_path / "m.onnx")))
    resize, crop = said.manifest.then_models["it"].resize, CROP[:20]
    assert (resize.mode, resize.kept) == (mode, pytest.approx(kept))
    assert said(crop)["it"][1] == pytest.approx(tiny.probabilities(crop * 2.0)[0], abs=1e-5)
    assert "assume" not in log.text


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"do_blur": True}, "the key do_blur"),
        ({"image_processor_type": "DonutImageProcessor"}, "the processor DonutImageProcessor"),
        ({"resample": 1}, "the filter lanczos"),
        ({"size": {"longest_edge": 16}}, "a size with longest_edge"),
        ({"size": "large"}, "a value that cannot be read"),
        ({"size": 32}, "makes inputs of 32x32, but it takes 16x16"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused_unless_the_entry_replaces_it(
    built, tmp_path, config, named
):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 16} | config))
    usual = entry(tiny.classifier(tmp_path / "m.onnx"), labels=NAMES)
    with pytest.raises(boxcar.ModelError, match=named):
        built(it=usual)
    assert built(it=usual | PLAIN | {"size": 16})(CROP)["it"][0] == "red"


def test_inspect_says_when_the_centre_is_cropped(tiny_model, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16, "crop_pct": 0.875}')
    then = {"it": entry(tiny.classifier(tmp_path / "m.onnx"))}
    printed = run("inspect", tiny.write_pipeline(tmp_path / "p.yaml", tiny_model, then)).stdout
    assert "cuts the ends off a standing person" in printed


def test_a_centre_crop_equals_resizing_and_then_cutting():
    photo = built_in_photos()[1]  # 451x300
    resize = Resize("center-crop", 224, 224, antialias=True, cubic=True, kept=0.875)
    whole = np.asarray(Image.fromarray(photo).resize((384, 256), Image.Resampling.BICUBIC))
    np.testing.assert_array_equal(fitted(photo, resize), whole[16:240, 80:304])
    assert fitted(np.zeros((1, 2**20, 3), np.uint8), resize).shape == (224, 224, 3)


@pytest.mark.parametrize(("write", "task"), [(tiny.classifier, "classify"), (tiny.reader, "read")])
def test_a_lone_one_is_sent_to_a_pipeline(tmp_path, write, task):
    with pytest.raises(boxcar.ModelError, match=f"set --task to {task}"):
        boxcar.build(write(tmp_path / "m.onnx"), tmp_path / "models")


def first_sigmoid(g, logits):
    return g.op("Sigmoid", g.slice(logits, 0, 1))


def halved(g, logits):
    return g.op("Mul", g.op("Sigmoid", logits), 0.5)


@pytest.mark.parametrize(
    ("last", "labels", "of_blue"),
    [
        (lambda g, x: {"ids": g.op("ArgMax", x, axis=1, keepdims=0), "y": x}, NAMES, "blue"),
        (lambda g, x: {"best": g.reduce("Max", x, 1), "y": x}, NAMES, "blue"),
        (lambda g, x: {"y": g.op("Reshape", x, [3])}, NAMES, "blue"),
        (lambda g, x: {"y": g.slice(g.op("Softmax", x), 0, 1)}, ["other", "red"], "other"),
        (lambda g, x: {"y": g.op("Clip", first_sigmoid(g, x), 0.01, 0.99)}, ["no", "red"], "no"),
        (lambda g, x: {"y": first_sigmoid(g, x)}, ["red"], ""),
        (lambda g, x: {"y": g.op("Add", halved(g, x), halved(g, x))}, NAMES, "blue"),
    ],
    ids=["with ids", "with a best score", "no batch", "a slice", "clipped", "one name", "a mean"],
)
def test_each_way_to_end_a_classifier_gives_its_own_scores(built, tmp_path, last, labels, of_blue):
    said = built(it=entry(tiny.ending_in(tmp_path / "m.onnx", last), labels=labels, **PLAIN))
    red, blue = (said(of_colour(*levels))["it"] for levels in ((255, 0, 0), (0, 0, 255)))
    assert (red[0], blue[0]) == ("red", of_blue) and red[1] > 0.98


@pytest.mark.parametrize(("shape", "count"), [([], 1), ([1], 1), ([1, 3, 2], 6)])
def test_a_regression_of_any_shape_gives_one_list(built, tmp_path, shape, count):
    def last(g, logits):
        numbers = g.slice(g.concat(logits, logits), 0, count)
        return {"y": g.op("Reshape", numbers, np.array(shape, np.int64))}

    said = built(it=entry(tiny.ending_in(tmp_path / "m.onnx", last), "regress", **PLAIN))
    assert said(of_colour(255, 0, 0))["it"].tolist() == ([4, -4, -4] * 2)[:count]
