"""Faults that need no trained weights to show, and the families' inputs and settings."""

import json

import onnx_ir as ir
import pytest
from PIL import Image

import boxcar
from boxcar.compiler.verify import verified_rewrite
from boxcar.families.analysis import analyse
from boxcar.families.overrides import Overrides
from boxcar.families.tail import MAX_CANDIDATES, Tail
from boxcar.graph.model_file import load_model
from boxcar.repository.store import Repository

from tests.support import tiny_heads as heads
from tests.support import tiny_models as tiny
from tests.support import tiny_tasks as tasks
from tests.support.in_process import built, detect, inspected, run
from tests.support.scenes import IMAGE, assert_finds, encoded, scene
from tests.support.tiny_graph import CELL, IMAGENET, TinyGraph
from tests.support.trained_cuts import taking_bgr


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def end2end(path, boxes=1.0, scores=1.0, class_ids=0.0):
    m = TinyGraph()
    cells, class_scores = m.cells([CELL])
    score, class_id = m.best(class_scores)
    parts = (m.g.op("Mul", m.corners(cells), boxes), m.filled(score, scores))
    return m.save(path, output0=m.g.concat(*parts, m.g.op("Add", class_id, class_ids)))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"scores": 7.0}, "not from 0 to 1"),
        ({"class_ids": 0.5}, "are not whole numbers"),
        ({"boxes": -1.0}, "empty, inside out or outside"),
        ({"boxes": 0.001}, "empty, inside out or outside"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_reading_that_cannot_be_right_is_refused(fault, said, path):
    end2end(path, **fault)
    with pytest.raises(boxcar.ModelError, match=f"{said}.*--no-verify"):
        inspected(path, family="ultralytics-end2end")
    assert inspected(path, family="ultralytics-end2end", no_verify=True)


def test_boxes_that_ignore_the_picture_confirm_nothing(path, log):
    assert not inspected(end2end(path)).confirmed
    assert "--sample" in log.text


def test_a_detector_is_not_called_a_classifier(path):
    m = TinyGraph()
    m.save(path, rows=m.g.concat(*heads.selected(m)[1:]))
    with pytest.raises(boxcar.ModelError, match=r"rows \[N, 6\].*--write-contract") as refusal:
        inspected(path)
    assert "classifier" not in str(refusal.value)


def test_columns_named_in_the_output(path):
    m = TinyGraph(batch="batch")
    image, class_id, score, box = heads.selected(m, normal=heads.RAW, bgr=True)
    rows = m.g.concat(image, class_id, m.g.op("Gather", box, [1, 0, 3, 2], axis=1), score)
    root = built(m.save(path, batchno_classid_y1x1y2x2_score=rows))
    assert_finds(detect(root, IMAGE))
    assert_finds(detect(root, encoded(scene(squares=[]))), [])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [ir.DataType.FLOAT, ir.DataType.UINT8])
def test_one_channel(dtype, channels_last, path):
    heads.grey(path, dtype, channels_last)
    assert inspected(path).tensorrt_obstacles == []
    picture = scene(squares=[])
    picture.paste((255, 255, 0), (64, 0, 128, 64))
    luma = Image.new("RGB", (1, 1), (255, 255, 0)).convert("L").getpixel((0, 0))
    expected = [("0", (luma - 100) / 255, (64, 0, 128, 64))]
    assert_finds(detect(built(path, labels=None), encoded(picture)), expected, score=0.005)


def test_bytes_take_no_mean(path):
    with pytest.raises(boxcar.UsageError, match="UINT8"):
        inspected(heads.tensorflow(path), std="1")


@pytest.mark.parametrize(
    "anchors",
    ["1,1,1,1,1,1, 1,1,1,1,1,1, 1,1,50,70,1,1", [[1] * 6, [1] * 6, [1, 1, 50, 70, 1, 1]], "file"],
)
def test_anchors(anchors, path, log):
    heads.yolov5_undecoded(path, anchor=(50, 70))
    if anchors == "file":
        anchors = path.with_name("yolo.yaml")
        anchors.write_text("nc: 3\nanchors:\n" + "  - [1,1, 1,1, 1,1]  # P3/8\n" * 2)
        anchors.write_text(anchors.read_text() + "  - [1,1, 50,70, 1,1]\n")
    assert_finds(detect(built(path, anchors=anchors), IMAGE))
    assert "assume the anchors" not in log.text
    assert inspected(path).assumed["anchors"].startswith("10,13 16,30")


@pytest.mark.parametrize(
    ("anchors", "said"),
    [("10,13,16", "pairs"), ("1.25,1.625", "in pixels"), ("10,13,16,30", "needs 9 anchors")],
)
def test_wrong_anchors(anchors, said, path):
    with pytest.raises(boxcar.BoxcarError, match=said):
        inspected(heads.yolov5_undecoded(path), anchors=anchors)


def test_anchors_are_never_ignored_or_made_up(path):
    with pytest.raises(boxcar.UsageError, match="--anchors is for"):
        inspected(tiny.yolov5(path), anchors="10,13,16,30")
    with pytest.raises(boxcar.ModelError, match="needs 6 anchors"):
        inspected(heads.yolov5_undecoded(path, "planes", strides=(16, 32)))


def test_a_head_follows_a_wide_image(path):
    root = built(heads.scrfd(path), labels=None, size=128)
    wide = scene(256, 128, [("red", 255, (64, 64, 128, 128))])
    assert_finds(detect(root, encoded(wide)), [("0", 1, (64, 64, 128, 128))])
    assert Repository(root).manifest("detect", 1).resize.rectangular


@pytest.mark.parametrize("threshold", [0.9, 2.0])
def test_a_gpu_is_not_held_to_as_many_rows_as_the_trial_found(threshold, path):
    m = TinyGraph()
    _, class_id, score, box = heads.selected(m, threshold)
    m.save(path, output0=m.g.unsqueeze(m.g.concat(box, score, class_id), 0))
    analysis = analyse(path, load_model(path), Overrides())
    assert analysis.family.name == "ultralytics-end2end"
    assert verified_rewrite(analysis).candidates == MAX_CANDIDATES


def test_a_graph_that_pads_its_detections_keeps_their_number(path):
    m = TinyGraph()
    _, class_id, score, box = heads.selected(m)
    padded = m.g.op("Pad", m.g.concat(box, score, class_id), [0, 0, 300, 0])
    m.save(path, output0=m.g.unsqueeze(m.g.slice(padded, 0, 300, axis=0), 0))
    assert verified_rewrite(analyse(path, load_model(path), Overrides())).candidates == 300


def test_nanodets_own_export_needs_no_recipe(path):
    model = heads.nanodet_plus(path, image="data")
    assert set(inspected(model).assumed) == {"resize"}


def test_nanodets_own_export_keeps_each_colours_mean_in_another_order(path):
    model = load_model(heads.nanodet_plus(path, image="data"))
    recipe = analyse(path, model, Overrides(channel_order="rgb")).recipe
    assert (recipe.mean, recipe.std) == IMAGENET


def test_black_padding_reaches_the_server(path):
    root = built(heads.nanodet(path))
    assert Repository(root).manifest("detect", 1).resize.padding == 0


@pytest.mark.parametrize(
    "text",
    [
        "red\ngreen\nblue",
        "__background__\nred\ngreen\nblue",
        "1: red\n2: green\n3: blue",
        "item {\n name: '/m/0'\n id: 3\n display_name: 'blue'\n}\nitem { id: 1 name: \"red\" }\n",
    ],
)
@pytest.mark.parametrize("write", [heads.ssd, heads.tensorflow])
def test_names_with_or_without_the_background(write, text, path):
    path.with_name("own.txt").write_text(text)
    found = detect(built(write(path), labels=path.with_name("own.txt")), IMAGE)
    assert (list(found.labels), list(found.class_ids)) == (["red", "blue"], [1, 3])


def test_cocos_names_for_a_model_that_counts_from_one(path):
    assert inspected(heads.torchvision(path), labels="coco").labels[17] == "cat"
    dense = inspected(tiny.ultralytics(path, names=None, classes=80), labels="coco").labels
    path.with_name("80.txt").write_text("\n".join(dense))
    with pytest.raises(boxcar.ModelError, match="91 ids"):
        inspected(heads.torchvision(path), labels=path.with_name("80.txt"))


def test_mmdeploy_without_a_readable_pipeline(path):
    pipeline = heads.mmdeploy(path).with_name("pipeline.json")
    assert not inspected(path).assumed
    pipeline.write_text(json.dumps({"pipeline": {"tasks": []}}))
    with pytest.raises(boxcar.ModelError, match=r"pipeline\.json"):
        inspected(path)
    pipeline.unlink()
    assert set(inspected(path).assumed) == {"resize", "channel order", "mean"}


def test_mmdeploy_rounds_the_resized_sides(path):
    resize = Repository(built(heads.mmdeploy(path))).manifest("detect", 1).resize
    assert resize.place(640, 428) == (128, 86, 0, 0, 128, 128, None)


def test_a_plugin_that_decodes_is_refused(path):
    with pytest.raises(boxcar.ModelError, match="decoded boxes"):
        inspected(heads.efficient_nms_plugin(path, with_anchors=True))


def test_samples_are_part_of_the_build(path, tmp_path):
    tiny.ultralytics(path)
    scene().save(sample := tmp_path / "sample.png")
    for version in (1, 1, 2):
        if version == 2:
            scene(squares=[]).save(sample)
        assert Repository(built(path, sample=sample)).detectors() == {"detect": version}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"sample": "absent.jpg"}, "is not there"),
        ({"sample": __file__}, "Cannot read"),
        ({"annotations": __file__}, "needs its photos"),
        ({"family": "yolox", "contract": __file__}, "one of them"),
    ],
)
def test_wrong_settings(settings, said, tiny_model):
    with pytest.raises(boxcar.UsageError, match=said):
        inspected(tiny_model, **settings)


@pytest.mark.parametrize("named", [True, False])
def test_yolo_labels_choose_the_channel_order(named, path, tmp_path):
    model = taking_bgr(tiny.ultralytics(path), tmp_path / "bgr.onnx")
    (images := tmp_path / "images").mkdir()
    (labels := tmp_path / "labels").mkdir()
    for number in range(4):
        scene().save(images / f"{number}.png")
        (labels / f"{number}.txt").write_text("0 0.375 0.125 0.25 0.25\n2 0.625 0.625 0.25 0.25\n")
    if named:
        (labels / "classes.txt").write_text("Red\nGreen\nBlue\n")
    assert_finds(detect(built(model, sample=images, annotations=labels), IMAGE))


def test_a_faces_landmarks(path):
    found = detect(built(heads.scrfd(path), labels=None, size=128), IMAGE)
    assert found.keypoints.tolist() == [[[96, 32, 1]] * 5]


@pytest.mark.parametrize("metadata", [None, False])
def test_keypoints_with_no_confidence_get_1(metadata, path):
    found = detect(built(tasks.pose(path, metadata=metadata, values=2)), IMAGE)
    assert found.keypoints[0].tolist() == [[64, 0, 1], [96, 32, 1]]


def test_masks_of_an_input_that_follows_the_image(path):
    squares = [("green", 255, (64, 0, 128, 64))]
    found = detect(built(tasks.segment(path, size=None)), encoded(scene(256, 128, squares)))
    tasks.assert_finds_shapes(found, [("green", 1, squares[0][2])])


def test_a_wrong_shape_fails_verification(path, monkeypatch):
    rows_at = Tail.rows_at

    def with_the_angle_negated(tail, table, rows, columns):
        picked = rows_at(tail, table, rows, columns)
        return tail.graph.op("Neg", picked) if columns == 1 else picked

    monkeypatch.setattr(Tail, "rows_at", with_the_angle_negated)
    with pytest.raises(boxcar.ModelError, match="does not give the export's own answers"):
        built(tasks.obb(path))


def test_a_recipe_that_no_convention_and_no_photo_gives_is_refused(tmp_path):
    model, where = (
        tiny.FAMILY_MODELS["ssd"](tmp_path / "m.onnx"),
        ("--repository", tmp_path / "models"),
    )
    refused = run("build", model, *where)
    assert refused.returncode == 1 and "no photo confirms a guess" in refused.stderr
    assert "A build refuses it" in run("inspect", model).stderr
    flags = refused.stderr.splitlines()[-4].split()
    assert flags == [
        "--resize",
        "stretch",
        "--channel-order",
        "rgb",
        "--mean",
        "0.5",
        "--std",
        "0.5",
    ]
    assert run("build", model, *where, *flags, "--backend=onnxruntime").returncode == 0
