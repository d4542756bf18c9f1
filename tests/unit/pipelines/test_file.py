import pytest

import boxcar
from boxcar.build.pipelines.file import PipelineFile
from boxcar.core.errors import BoxcarError

from tests.support.project import CPU
from tests.support.tiny_stages import usual_entries

GOOD = """\
format_version: 1
model: cars.onnx
confidence: 0.4
then:
  plates:
    model: models/plates.onnx
    task: detect
    for: [car, bus]
    then:
      text: {model: reader.onnx, task: read, crop: corners, labels: chars.txt}
      colour: {model: c.onnx, task: classify, labels: [no, 010], channel_order: bgr}
"""


def read(tmp_path, text):
    (tmp_path / "p.yaml").write_text(text)
    return PipelineFile.read(tmp_path / "p.yaml")


def test_paths_are_from_the_files_folder_and_values_stay_as_typed(tmp_path):
    file = read(tmp_path, GOOD)
    plates, text, colour = file.entries
    assert (file.model, file.settings.confidence) == (f"{tmp_path}/cars.onnx", "0.4")
    assert (plates.model, plates.keys.classes) == (f"{tmp_path}/models/plates.onnx", "car,bus")
    assert (text.parent, text.keys.crop) == ("plates", "corners")
    assert text.settings.labels == f"{tmp_path}/chars.txt"
    assert colour.settings.labels == ("no", "010")


def test_keys_may_be_spelt_as_flags_are(tmp_path):
    typed = GOOD.replace("channel_order: bgr", "Channel-Order: BGR").replace("read,", "Read,")
    clean = read(tmp_path, GOOD).entries
    assert [(e.task, e.settings) for e in read(tmp_path, typed).entries] == [
        (e.task, e.settings) for e in clean
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version: 1", "format_version: 2", "line 1: this boxcar reads format_version 1"),
        ("model: cars.onnx\n", "", "line 1: it needs a `model`"),
        ("confidence:", "confidense:", "line 3: 'confidense' is not a key here. The nearest is"),
        ("confidence: 0.4", "max_batch: none", "line 3: `max_batch` must be a valid integer"),
        ("confidence: 0.4", "task: read", "line 3: .* check this line's indent"),
        ("    task: detect\n", "", "line 5: plates needs a `task`, which is one of classify, read"),
        ("task: detect", "task: read", "line 9: plates finds no objects for other models"),
        ("for: [car, bus]", "name: x", "line 8: `name` is for the whole pipeline"),
        ("for: [car, bus]", "margin: 20", "line 8: `margin` must be less than or equal to 1"),
        ("for: [car, bus]", "for: [[car]]", "line 8: `for` takes a value or a plain list"),
        ("crop: corners", "crop: quad", "line 10: `crop` must be 'box', 'corners' or 'face'"),
        ("crop: corners", "threshold: 0.4", "line 10: `threshold` is for the task classify"),
        ("crop: corners", "every: 2", "line 10: text runs whenever plates does. Move `every`"),
        ("for: [car, bus]", "every: 0", "line 8: `every` must be greater than or equal to 0.1"),
        ("crop: corners", "classes: car", "line 10: `classes` is for a detector.*write `for`"),
        ("text:", "boxes:", "line 10: boxes is a name that boxcar gives a tensor"),
        ("text:", "../text:", "line 10: '../text' names a tensor"),
        ("text:", "Plates:", "line 10: the name Plates is taken on line 5"),
        ("  plates:\n", "", "line 5: give the model a name"),
        ("    for:", "\tfor:", "line 8: .*tab"),
    ],
)
def test_an_error_names_the_line_and_the_fix(tmp_path, old, new, message):
    with pytest.raises(BoxcarError, match=f"p.yaml, {message}"):
        read(tmp_path, GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("model: gone.onnx\n    task: read", "line 4: There is no file"),
        ("model: r.onnx\n    task: classify", "line 4: .*not fit classify. Its task may be read"),
        ("model: c.onnx\n    task: read", "line 4: .*does not list its characters"),
        ("model: e.onnx\n    task: embed\n    crop: face", "line 6: .*no five landmarks"),
        ("model: c.onnx\n    task: classify\n    threshold: 0.3\n    std: 1", "line 6: .*multi_l"),
        ("model: c.onnx\n    task: classify\n    for: rad", "line 6: .*nearest class is 'red'"),
        ("model: r.onnx\n    task: read\n    crop: corners", "line 6: .*neither rotated boxes"),
        (
            "model: c.onnx\n    task: classify\n    labels: [a, b]\n    std: 1",
            "line 6: .*has 3 classes but",
        ),
        (
            "model: r.onnx\n    task: read\n    labels: [a]",
            "line 6: .*4 classes, with its blank, but 1 are listed",
        ),
        ("model: c.onnx\n    task: classify\n    output: y", "line 6: .*must be one of output"),
        ("model: c.onnx\n    task: classify\n    std: 255", "line 6: `std` takes"),
        ("model: c.onnx\n    task: classify\n    precision: int8", "line 6: .*`precision` is fp32"),
        ("model: c.onnx\n    task: classify\n    calibration: gone", "line 6: .*goes with `prec"),
        (
            "model: c.onnx\n    task: classify\n    labels: gone.txt\n    std: 1",
            "line 6: .*gone",
        ),
        ("model: c.onnx\n    task: detect\n    Sample: gone.jpg", "line 6: .*is not there"),
        ("model: c.onnx\n    task: detect\n    contract: gone.yaml", "line 6: .*gone.yaml"),
        ("model: c.onnx\n    task: detect\n    anchors: [1, 2, 3]", "line 6: .*takes pairs"),
    ],
)
def test_so_does_an_error_in_a_model(tmp_path, tiny_model, entry, message):
    usual_entries(tmp_path)
    (tmp_path / "p.yaml").write_text(f"model: {tiny_model}\nthen:\n  it:\n    {entry}\n")
    with pytest.raises(boxcar.ModelError, match=message):
        boxcar.build(tmp_path / "p.yaml", tmp_path / "models", **CPU)
    assert not (tmp_path / "models/detect").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("family: detr", "do not fit detr"),
        ("family: yolo-x", "nearest is yolox"),
        ("anchors: 10,13,16,30", "`anchors` is for undecoded heads"),
        ("classes: rde", "nearest class is 'red'"),
        ("labels: [a]", "has 3 classes but"),
    ],
)
def test_so_does_a_setting_that_the_first_model_refutes(tmp_path, tiny_model, setting, message):
    (tmp_path / "p.yaml").write_text(f"model: {tiny_model}\niou: 0.5\n{setting}\n")
    with pytest.raises(boxcar.ModelError, match=f"line 3: .*{message}"):
        boxcar.build(tmp_path / "p.yaml", tmp_path / "models", **CPU)
