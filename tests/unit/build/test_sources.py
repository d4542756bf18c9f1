"""Checkpoints, as far as they go without their frameworks."""

import sys
import zipfile

import pytest

import boxcar
from boxcar.build.sources import resolve_model


def checkpoint(path, pickled):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02c" + pickled)
    return path


@pytest.fixture(autouse=True)
def no_framework(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")


@pytest.mark.parametrize(
    ("pickled", "said"),
    [
        (b"ultralytics.nn.tasks", "--exporter-python.*pip install ultralytics"),
        (b"transformer.enc_out_class_embed.0.bias", r"pip install 'rfdetr\[onnx\]'"),
        (b"models.yolo", "YOLOv5 or v7 repository.*export.py"),
        (b"collections", "neither Ultralytics nor RF-DETR"),
    ],
)
def test_it_says_what_a_checkpoint_needs(pickled, said, tmp_path):
    with pytest.raises(boxcar.ModelError, match=said):
        resolve_model(checkpoint(tmp_path / "best.pt", pickled))


def test_a_named_interpreter_must_have_the_package(tmp_path):
    (tmp_path / "config.json").write_text('{"pretrained_cfg": {}}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(boxcar.ModelError, match=r"has no transformers\. Run: .* -m pip install"):
        resolve_model(tmp_path, sys.executable)
    with pytest.raises(boxcar.UsageError, match="neither a program nor"):
        resolve_model(tmp_path, str(tmp_path))


def test_only_a_local_checkpoint_that_is_named_is_loaded(tmp_path):
    checkpoint(tmp_path / "best.pt", b"ultralytics.nn.tasks")
    with pytest.raises(boxcar.ModelError, match=r"Name its checkpoint: .*best\.pt"):
        resolve_model(tmp_path)
    with pytest.raises(boxcar.UsageError, match="can run its author's code"):
        resolve_model("hf:someone/model/best.pt")
