import json

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import boxcar
from boxcar.families.layouts.write import LayoutWriter

from tests.support import tiny_models as tiny
from tests.support.in_process import built, detect, inspected
from tests.support.scenes import EXPECTED, NAMES, SQUARES, assert_finds, encoded, scene


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_two_readings_are_refused_and_named(path):
    tiny.yolov5(path, per_cell=1)
    with pytest.raises(boxcar.ModelError, match="--family yolov5 or --family yolox"):
        inspected(path)
    assert_finds(detect(built(path, family="YOLOv5"), encoded(scene())))


def test_detr_or_rtdetr_without_a_config_is_refused(path):
    tiny.transformers_rtdetr(path).with_name("config.json").unlink()
    with pytest.raises(boxcar.ModelError, match="both transformers-rtdetr and detr"):
        inspected(path)


def test_other_transformers_architecture_is_not_guessed(path):
    tiny.transformers_rtdetr(path).with_name("config.json").write_text('{"model_type": "deta"}')
    with pytest.raises(boxcar.ModelError, match="match no detector family"):
        inspected(path)


def test_preprocessor_config_sets_the_normalising(path):
    config = {"do_normalize": True, "image_mean": [0, 0, 0], "image_std": [2, 2, 2]}
    tiny.transformers_rtdetr(path).with_name("preprocessor_config.json").write_text(
        json.dumps(config)
    )
    halved = [(name, score / 2, box) for name, score, box in EXPECTED]
    assert_finds(detect(built(path), encoded(scene()), confidence="0.3"), halved)


def test_flags_cover_a_custom_export(path):
    root = built(
        tiny.ultralytics(path), channel_order="bgr", mean="0", std="255/255", resize="stretch"
    )
    swapped = [(NAMES[2 - NAMES.index(name)], score, box) for name, score, box in EXPECTED]
    assert_finds(detect(root, encoded(scene())), swapped)


def test_one_class_yolov5_is_not_end_to_end(path):
    assert inspected(tiny.yolov5(path, classes=1)).family == "yolov5"
    assert_finds(detect(built(path, labels=None), encoded(scene())), [("0", *EXPECTED[0][1:])])


def test_unnamed_classes_get_ids_and_never_cocos_names(path):
    tiny.ultralytics(path, names=None, classes=80)
    assert list(detect(built(path, labels=None), encoded(scene())).labels) == ["0", "2"]
    assert list(detect(built(path, labels="coco"), encoded(scene())).labels) == ["person", "car"]


@pytest.mark.parametrize("batch", [1, 4])
def test_fixed_batch_and_oblong_input(batch, path):
    found = inspected(tiny.ultralytics(path, batch=batch, size=(128, 64)))
    assert (found.batches, found.width, found.height, found.rectangular) == (True, 128, 64, False)
    assert_finds(detect(built(path), encoded(scene(256, 128, SQUARES[:1]))), EXPECTED[:1])


def test_batch_that_leaks_between_images_is_served_unbatched(path):
    m = tiny.TinyGraph(batch="batch")
    boxes, scores = m.cells((8, 16, 32))
    of_first_image = m.g.op("Add", m.filled(scores, 0.0), m.g.slice(scores, 0, 1, axis=0))
    m.save(path, output0=m.turned(m.g.concat(boxes, of_first_image)))
    assert not inspected(path).batches
    assert_finds(detect(built(path), encoded(scene())))
    config = (
        built(path, backend="tensorrt", device=None) / "detect_detector/config.pbtxt"
    ).read_text()
    assert "max_batch_size" not in config
    assert "dims: [1, 128, 128, 3]" in config


def test_finding_nothing_proves_nothing_about_batches(path):
    assert not inspected(tiny.yolov7_end2end(path, threshold=0.8)).batches
    assert_finds(detect(built(path), encoded(scene())), EXPECTED[:1])
    assert_finds(detect(built(path), encoded(scene(squares=[]))), [])


def test_a_wrong_tail_fails_verification(path, monkeypatch):
    monkeypatch.setattr(LayoutWriter, "_corners", lambda self, boxes: boxes)
    with pytest.raises(boxcar.ModelError, match="does not give the export's own answers"):
        built(tiny.ultralytics(path))
    assert not path.with_name("repository").exists()


def test_fp16_file(path):
    half = convert_float_to_float16(onnx.load(tiny.ultralytics(path)))
    onnx.save(half, path)
    assert "float16" in inspected(path).input
    assert_finds(detect(built(path), encoded(scene())))


def test_external_data(path):
    onnx.save(onnx.load(tiny.ultralytics(path)), path, save_as_external_data=True, location="w.bin")
    root = built(path)
    path.with_name("w.bin").unlink()
    assert_finds(detect(root, encoded(scene())))
    with pytest.raises(boxcar.ModelError, match=r"w\.bin.*Put that file beside it"):
        inspected(path)


def classifier(path):
    m = tiny.TinyGraph()
    m.save(path, logits=m.g.reduce("Max", m.level(32)[0], 2))


def yolov5_segmenter(path):
    m = tiny.TinyGraph()
    m.save(path, output0=m.g.concat(*m.cells((8, 8, 8, 16, 16, 16, 32, 32, 32))), output1=m.image)


def oriented_or_one_more_class(path):
    m = tiny.TinyGraph()
    boxes, scores = map(m.turned, m.cells((8, 16, 32)))
    m.save(path, output0=m.g.concat(boxes, scores, m.g.slice(scores, 0, 1, axis=1), axis=1))


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (classifier, "classifier"),
        (yolov5_segmenter, "segmentation"),
        (oriented_or_one_more_class, "match no detector family"),
        (lambda p: p.write_bytes(tiny.ultralytics(p).read_bytes()[:5000]), "truncated"),
        (lambda p: p.write_bytes(b""), "empty"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (
            lambda p: p.write_bytes(b"PK\x03\x04" + bytes(26) + b"best/data.pkl"),
            "PyTorch checkpoint",
        ),
        (lambda p: p.write_text("<!DOCTYPE html>"), "web page"),
        (lambda p: p.write_text("hello"), "not an ONNX file"),
        (lambda p: None, "no file"),
    ],
)
def test_says_what_the_file_is(write, said, path):
    write(path)
    with pytest.raises(boxcar.ModelError, match=said):
        built(path)


def test_size_must_suit_the_graph(path):
    with pytest.raises(boxcar.UsageError, match="fixed at 128x128"):
        built(tiny.yolov5(path), size=640)
    root = built(tiny.ultralytics(path), size=256)
    assert len(detect(root, encoded(scene()))) == 8  # each square now fills four cells


def test_scores_that_tie_at_1_keep_the_exports_own_class(path):
    """Only colours purer than a photo's saturate it. The last class has the largest logit."""
    m = tiny.TinyGraph(batch="batch")
    g = m.g
    boxes = m.turned(m.cells((8, 16, 32))[0])
    levels = []
    for stride in (8, 16, 32):
        greenness = np.float32([-150, 300, -150]).reshape(3, 1, 1) / stride**2
        kernel = np.tile(greenness, (3, 1, stride, stride))
        level = g.op("Conv", m.image, kernel, np.float32([-9, -8, -7]), strides=[stride] * 2)
        levels.append(m.flat(level, 3))
    logits = g.concat(*levels)
    m.save(path, output0=g.concat(boxes, g.op("Sigmoid", logits), axis=1))
    picture = scene(squares=[("green", 255, (64, 0, 128, 64))])
    assert set(detect(built(path), encoded(picture)).class_ids) == {0}


def test_a_model_cut_down_to_its_boxes_can_be_forced(path):
    model = onnx.load(tiny.ultralytics(path))
    next(each for each in model.metadata_props if each.key == "task").value = "pose"
    onnx.save(model, path)
    assert_finds(detect(built(path, family="ultralytics"), encoded(scene())))


def test_an_export_whose_scores_are_quantised_away_is_refused(shared):
    with pytest.raises(boxcar.ModelError, match=r"steps of 1\.39, so scores from 0 to 1 are lost"):
        inspected(shared / "models/zoo/scores_all_zero.onnx")
