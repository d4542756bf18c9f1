"""Models that find no objects and are served by themselves, on the steps' own entry files."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

import boxcar
from boxcar.repository.store import Repository

from tests.support import tiny_stages as tiny
from tests.support.in_process import detect, error_line, inspected, run
from tests.support.project import CPU
from tests.support.scenes import NAMES, encoded
from tests.support.tiny_graph import TinyGraph

COLOURS = {"task": "classify", "labels": NAMES, **tiny.PLAIN}


def plain(*colour, size=(40, 30)):
    return encoded(Image.new("RGB", size, colour))


def build(model, **settings):
    return boxcar.build(model, model.with_name("models"), **CPU | settings)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return build(tiny.classifier(tmp_path_factory.mktemp("colours") / "c.onnx"), **COLOURS)


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    model = tiny.ending_in(tmp_path_factory.mktemp("tags") / "t.onnx", lambda _, x: {"logits": x})
    return build(model, **COLOURS, multi_label=True, threshold=0.6)


def test_a_classifiers_row_is_the_image_with_its_best_class_however_unsure(colours):
    score = pytest.approx(tiny.probabilities(np.array([[[100, 101, 100]]])).max(), abs=1e-5)
    assert detect(colours, plain(100, 101, 100)).to_dict()["detections"] == [
        {
            **{"label": "green", "class_id": 1, "score": score, "box": [0, 0, 40, 30]},
            "attributes": {"class": {"value": "green", "score": score}},
        }
    ]


def test_a_region_is_the_crop_and_the_box(colours):
    found = detect(colours, encoded(Image.fromarray(tiny.stripes("RRRB"))), region="0.75,0,1,1")
    assert (found.labels.tolist(), found.boxes.tolist()) == (["blue"], [[48, 0, 64, 8]])
    assert found.size == (64, 8)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"confidence": 0.99}, 0),
        ({"classes": "green,blue"}, 0),
        ({"class_confidence": "red=0.99"}, 0),
        ({"min_size": 31}, 0),
        ({"classes": "red", "confidence": 0.9, "iou": 0, "agnostic_nms": True}, 1),
    ],
)
def test_options_can_drop_the_row_and_never_give_the_second_best_class(colours, options, rows):
    found = detect(colours, plain(255, 0, 0), **options)
    assert found.labels.tolist() == found.attributes["class"].values.tolist() == ["red"] * rows


@pytest.mark.parametrize(
    ("colour", "options", "label", "value"),
    [
        ((200, 0, 255), {}, "blue", "blue,red"),
        ((200, 0, 255), {"classes": "red"}, "red", "blue,red"),
        ((135, 0, 0), {}, "none", ""),
    ],
)
def test_a_multi_label_row_is_the_best_class_that_holds(tags, colour, options, label, value):
    found = detect(tags, plain(*colour), **options)
    assert (found.labels.tolist(), found.attributes["class"].values.tolist()) == ([label], [value])
    if not value:
        assert found.scores[0] == pytest.approx(1 / (1 + np.exp(8 * 135 / 255 - 4)), abs=1e-5)


def test_a_regression_gives_its_own_numbers(tmp_path):
    root = build(tiny.regressor(tmp_path / "r.onnx"), task="regress", **tiny.PLAIN)
    (row,) = detect(root, plain(255, 0, 0)).to_dict()["detections"]
    assert (row["label"], row["score"]) == ("image", 1)
    assert row["attributes"] == {"numbers": {"value": [pytest.approx(90)]}}


def test_a_large_jpeg_is_decoded_in_full(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1200, 1600, 3), np.uint8)
    Image.fromarray(noise).save(photo := tmp_path / "noise.jpg")
    root = build(tiny.embedding(tmp_path / "e.onnx"), task="embed", **tiny.PLAIN)
    files = (photo.read_bytes(), encoded(Image.open(photo)))
    np.testing.assert_array_equal(*(detect(root, f).attributes["embedding"].values for f in files))


def test_a_file_gives_the_task_with_its_keys_and_a_readers_characters_as_one_string(tmp_path):
    model = tiny.slot_reader(tmp_path / "r.onnx")
    keys = {"task": "Read", "labels": "RGB", "decoding": "slots", **tiny.PLAIN}
    root = build(tiny.write_pipeline(tmp_path / "p.yaml", model.name, None, **keys))
    found = detect(root, encoded(Image.fromarray(tiny.stripes("RRGB"))))
    assert (found.labels[0], found.attributes["text"].values[0]) == ("image", "RRGB")
    assert found.scores[0] == found.attributes["text"].scores[0] > 0.9


def test_configure_changes_its_default_options(tmp_path):
    root = build(tiny.classifier(tmp_path / "c.onnx"), **COLOURS)
    assert run("configure", "detect", "--repository", root, "--classes=blue").returncode == 0
    assert [len(detect(root, plain(*each))) for each in ((255, 0, 0), (0, 0, 255))] == [0, 1]
    assert Repository(root).history("detect").entry(2).results["task"] == "classify"


def test_inspect_says_what_its_row_holds(tmp_path):
    flags = ("inspect", tiny.embedding(tmp_path / "e.onnx"), "--task=embed", "--resize=centre-crop")
    assert "its one row has the attribute `embedding`" in run(*flags).stdout
    assert json.loads(run(*flags, "--json").stdout)["task"] == "embed"
    assert "--draw shows boxes" in error_line(run(*flags, "--draw", tmp_path / "a.png"), 2)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"task": "classify"}, "Give the recipe that it was trained with(.|\n)*  --resize stretch"),
        ({"task": "segment"}, "--task must be 'detect', 'classify'"),
        ({"task": "read"}, "does not list its characters"),
        (COLOURS | {"threshold": 0.3}, "turn on --multi-label"),
        (COLOURS | {"decoding": "ctc"}, "--decoding goes with --task read"),
        (COLOURS | {"family": "detr"}, "--family is for a detector"),
        (COLOURS | {"classes": "rde"}, "The nearest class is .red"),
        (COLOURS | {"output": "other"}, "--output must be one of output"),
        ({"threshold": 0.3}, "goes with --task classify. A lowest score .* --confidence"),
        ({"output": "models"}, "--output goes with a --task"),
        ({"resize": "center-crop"}, "--resize center-crop is for a model that finds no objects"),
    ],
)
def test_settings_that_do_not_suit_the_task_are_refused(tmp_path, settings, said):
    with pytest.raises(boxcar.BoxcarError, match=said):
        build(tiny.classifier(tmp_path / "c.onnx"), **settings)


@pytest.mark.parametrize(("keys", "flags"), [({"task": "embed"}, {}), ({}, {"task": "embed"})])
def test_it_has_no_objects_for_further_models(tiny_model, tmp_path, keys, flags):
    file = tiny.write_pipeline(
        tmp_path / "p.yaml", tiny_model, tiny.usual_entries(tmp_path), **keys
    )
    with pytest.raises(boxcar.BoxcarError, match="finds no objects for"):
        build(file, **flags)


def class_map(m):
    ids = m.g.op("ArgMax", m.image, axis=1, keepdims=0)
    ids.name, ids.dtype = "classes", ir.DataType.INT64
    m.model.graph.outputs.append(ids)
    return {}


def pooled(m, stride):
    return m.g.op("AveragePool", m.image, kernel_shape=[stride] * 2, strides=[stride] * 2)


@pytest.mark.parametrize(
    ("outputs", "architecture", "kind"),
    [
        (lambda m: {"predicted_depth": m.g.reduce("Max", m.image, 1)}, None, "a depth model"),
        (lambda m: {"logits": pooled(m, 4)}, None, "a depth or a semantic"),
        (lambda m: {"logits": pooled(m, 16)}, "MobileViTForSemanticSegmentation", "a semantic"),
        (lambda m: {"out": pooled(m, 1), "aux": pooled(m, 1)}, None, "a depth or a semantic"),
        (lambda m: {"last": m.g.op("Transpose", m.image, perm=[0, 2, 3, 1])}, None, "a depth or"),
        (class_map, None, "a depth or a semantic"),
    ],
)
@pytest.mark.parametrize("task", [None, "classify"])
def test_a_depth_or_a_semantic_segmentation_model_is_told_so(
    tmp_path, outputs, architecture, kind, task
):
    m = TinyGraph()
    model = m.save(tmp_path / "m.onnx", **outputs(m))
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    with pytest.raises(boxcar.ModelError, match=f"like {kind}.*does not serve this kind") as error:
        inspected(model, task=task)
    assert "boxes" not in str(error.value)
