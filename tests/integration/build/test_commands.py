"""`boxcar build`, `rollback` and `remove`."""

import json
import shutil

import boxcar
from boxcar.build import tuning
from boxcar.repository.store import Repository

from tests.support import tiny_models as tiny
from tests.support.in_process import detect, error_line, run
from tests.support.project import CPU, ROOT, contents
from tests.support.scenes import encoded, scene


def test_versions_are_pruned_and_roll_back(tiny_model, own_repository):
    for confidence in (0.3, 0.4, 0.8):
        boxcar.build(tiny_model, own_repository, confidence=confidence, **CPU)
    assert Repository(own_repository).versions("detect") == [2, 3, 4]
    assert not list(own_repository.glob("detect*/1"))
    assert len(detect(own_repository, encoded(scene()))) == 1
    rollback = ("rollback", "detect", "--repository", own_repository)
    assert json.loads(run(*rollback, "--json").stdout)["version"] == 3
    assert len(detect(own_repository, encoded(scene()))) == 2
    run(*rollback)
    assert "no version before 2" in error_line(run(*rollback))


def test_a_build_that_loses_class_names_says_so(own_repository, tmp_path):
    unnamed = tiny.yolox(tmp_path / "x.onnx")
    done = run("build", unnamed, "--repository", own_repository, "--backend=onnxruntime")
    assert (
        "warning: This build lacks class names that version 1 has: red, green, blue" in done.stderr
    )


def test_detectors_are_added_and_removed_one_at_a_time(own_repository, tmp_path):
    before = contents(own_repository)
    built = run(
        "build",
        tiny.yolox(tmp_path / "x.onnx"),
        "--repository",
        own_repository,
        "--name",
        "x",
        "--device=cpu",
    )
    assert "the faster on this CPU" in built.stderr
    assert Repository(own_repository).detectors() == {"detect": 1, "x": 1}
    run("remove", "x", "--repository", own_repository)
    assert contents(own_repository) == before
    assert "It has detect" in error_line(run("remove", "x", "--repository", own_repository))


def test_the_committed_repository_is_what_build_writes(tmp_path, monkeypatch):
    """For the default model on two cores. To refresh it, run `boxcar build` on such a machine."""
    monkeypatch.setattr(tuning, "usable_cores", lambda: 2)
    root = boxcar.build(repository=tmp_path / "built", **CPU)
    committed = ROOT / "model_repository"
    tracked = [*root.glob("*/config.pbtxt"), root / "blank/1/model.py"]
    assert {folder.name for folder in committed.iterdir()} == {
        folder.name for folder in root.iterdir()
    }
    for path in tracked:
        assert path.read_text() == (committed / path.relative_to(root)).read_text()
    shutil.rmtree(root)
