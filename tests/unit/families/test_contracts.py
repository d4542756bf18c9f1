import pytest

import boxcar
from boxcar.build.inspection import write_draft
from boxcar.build.settings import BuildSettings
from boxcar.families.layouts.write import LayoutWriter
from boxcar.repository.store import Repository

from tests.support import tiny_heads as heads
from tests.support import tiny_models as tiny
from tests.support import tiny_tasks as tasks
from tests.support.in_process import built, detect, inspected
from tests.support.scenes import IMAGE, assert_finds

CONTRACT = """\
format_version: 1
boxes:
  columns: 3-6
  format: xywh
  units: fractions
scores:
  columns: 0-2
  activation: sigmoid
"""


@pytest.fixture
def model(tmp_path):
    return heads.unknown(tmp_path / "model.onnx")


def written(model, text, encoding="utf-8"):
    (file := model.with_name("contract.yaml")).write_text(text, encoding)
    return file


def test_a_refusal_points_to_contracts(model):
    with pytest.raises(boxcar.ModelError, match=r"found \[B, 16, 7\].*--write-contract"):
        inspected(model)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CONTRACT, "utf-8"),
        (CONTRACT.replace("\n", "\r\n"), "utf-16"),
        (CONTRACT.title().replace("3-6", "[3, 4, 5, 6]").replace("0-2", "0 \u2013 2"), "utf-8-sig"),
        (
            '{"boxes": {"output": "found", "columns": "3-", "format": "xywh",'
            ' "units": "fractions"},'
            ' "scores": {"columns": [0, 1, 2], "activation": "sigmoid"}, "input": {"size": 128}}',
            "utf-8",
        ),
    ],
)
def test_a_contract_as_people_type_it(text, encoding, model):
    root = built(model, contract=written(model, text, encoding))
    assert_finds(detect(root, IMAGE))
    assert Repository(root).manifest("detect", 1).family == "contract"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version: 1", "version: 2", "upgrade"),
        ("  units:", "\tunits:", "Indent with spaces"),
        ("units:", "unit:", "line 5: 'unit' is not a setting of boxes. The nearest is units"),
        ("xywh", "corners", "line 4: boxes.format must be 'xyxy'"),
        ("  format: xywh\n", "", "line 2: boxes has no format"),
        ("3-6", "3:7", "line 3: boxes.columns: give a column"),
        ("  units:", "  Format: xyxy\n  units:", "line 5: boxes: 'Format' is given twice"),
        ("3-6", "3-7", "has columns 0-6"),
        ("3-6", "3-5", "3 columns, not 4"),
        ("0-2", "0-3", "shares columns"),
        ("columns: 0-2", "output: logits", r"no output 'logits', only found \[B, 16, 7\]"),
        ("columns: 3-6", "axes: NC", "axes cannot be 'NC'"),
        ("xywh", "distances", "need a grid"),
        ("xywh\n  units: fractions", "distances\ngrid: {strides: 8}", "makes 256 rows"),
        ("sigmoid", "none", "not from 0 to 1. Correct the contract"),
        ("fractions", "pixels", "empty, inside out or outside"),
        ("boxes:", "input: {std: 255}\nboxes:", "line 2: input.std takes"),
        (CONTRACT, "", "the contract takes settings, like {boxes"),
    ],
)
def test_a_wrong_contract(old, new, said, model):
    with pytest.raises(boxcar.BoxcarError, match=said):
        inspected(model, contract=written(model, CONTRACT.replace(old, new)))


def test_flags_come_before_the_contracts_input(model):
    contract = written(model, f"{CONTRACT}input: {{resize: stretch, channel_order: bgr}}")
    found = inspected(model, contract=contract, resize="top-left")
    assert (found.resize, list(found.assumed)) == ("top-left", ["mean"])
    assert "(BGR" in found.changes[0]


def test_a_changed_contract_is_built_again(model):
    built(model, contract=written(model, CONTRACT))
    root = built(model, contract=written(model, f"{CONTRACT}nms: false"))
    assert not Repository(root).manifest("detect", 2).nms


@pytest.mark.parametrize(
    "family",
    [
        "distance-bins",
        "yolov5-undecoded planes",
        "ssd",
        "prior-boxes",
        "yolo-landmarks",
        "tensorflow",
        "class-first-rows",
        "ultralytics",
        "ultralytics-end2end",
        "ultralytics-pose",
        "yolov5",
        "yolov7-end2end",
        "yolox",
        "rtdetr",
        "rfdetr",
    ],
)
def test_the_draft_of_a_known_family_reads_it_alike(family, tmp_path):
    model = tiny.FAMILY_MODELS[family](tmp_path / "model.onnx")
    write_draft(model, BuildSettings(), draft := tmp_path / "draft.yaml")
    assert_finds(detect(built(model, contract=draft), IMAGE), pixels=0.02, score=0.02)


def test_a_draft_leaves_its_guesses_open_and_loses_no_work(model):
    write_draft(model, BuildSettings(), draft := model.with_name("draft.yaml"))
    assert "No photo confirms it" in draft.read_text()
    assert set(inspected(model, contract=draft).assumed) == {"resize", "channel order", "mean"}
    with pytest.raises(boxcar.UsageError, match="there already"):
        write_draft(model, BuildSettings(), draft)


def test_distances_in_pixels_and_yolox_offsets(tmp_path):
    model = heads.scrfd(tmp_path / "model.onnx", batched=False)
    levels = ", ".join(f"{{0}}_{stride}" for stride in (8, 16, 32))
    text = (
        f"boxes: {{output: [{levels.format('bbox')}], format: FORMAT}}\n"
        f"scores: {{output: [{levels.format('score')}]}}\n"
        "grid: {strides: [8, 16, 32], per_cell: 2, order: by-cell, centre: 0}\n"
        "input: {mean: 127.5/255, std: 128/255}"
    )
    half = 32 * 2.718282  # in the image's pixels, of exp(1) strides
    for form, box in [
        ("distances, units: pixels", (64, 0, 66, 2)),
        ("yolox", (0, 0, 64 + half, half)),
    ]:
        contract = written(model, text.replace("FORMAT", form))
        assert_finds(detect(built(model, contract=contract, labels=None), IMAGE), [("0", 0.9, box)])


def test_a_contract_that_fails_verification_is_blamed(model, monkeypatch):
    monkeypatch.setattr(LayoutWriter, "_in_pixels", lambda self, boxes: boxes)
    with pytest.raises(boxcar.ModelError, match=r"own answers\. The contract is at fault"):
        built(model, contract=written(model, CONTRACT))


def test_keypoints(tmp_path):
    model = tasks.pose(tmp_path / "model.onnx", metadata=False)
    text = (
        "boxes: {axes: BCN, columns: 0-3, format: cxcywh}\n"
        "scores: {columns: 4-6}\nkeypoints: {columns: 7-, values: 3}"
    )
    found = detect(built(model, contract=written(model, text)), IMAGE)
    assert found.keypoints.shape == (2, 2, 3)
    tasks.assert_finds_shapes(found)
