"""`boxcar build`, `rollback` and `remove`."""

import json
import multiprocessing
import os
import signal
from pathlib import Path

import pytest

import boxcar
from boxcar.repository.store import Repository

from tests.support import tiny_models as tiny
from tests.support.in_process import detect, error_line, run
from tests.support.project import CPU, contents
from tests.support.scenes import assert_finds, encoded, scene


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
    assert "the better on this CPU" in built.stderr
    assert Repository(own_repository).detectors() == {"detect": 1, "x": 1}
    run("remove", "x", "--repository", own_repository)
    assert contents(own_repository) == before
    assert "It has detect" in error_line(run("remove", "x", "--repository", own_repository))


def add_and_die(root, moves):
    """Adds a version, but is killed before its `moves`-th rename."""

    def counted(move):
        def wrapper(*arguments):
            nonlocal moves
            moves -= 1
            if moves < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return move(*arguments)

        return wrapper

    Path.rename, Path.replace = counted(Path.rename), counted(Path.replace)
    repository = Repository(root)
    repository.add(repository.manifest("detect", 1), repository.graph("detect", 1))


@pytest.mark.parametrize("moves", range(8))
def test_a_build_killed_at_any_point_leaves_the_old_version(moves, tiny_model, own_repository):
    build = multiprocessing.get_context("fork").Process(
        target=add_and_die, args=(own_repository, moves)
    )
    build.start()
    build.join()
    assert build.exitcode == -signal.SIGKILL
    assert Repository(own_repository).detectors() == {"detect": 1}
    assert_finds(detect(own_repository, encoded(scene())))
    boxcar.build(tiny_model, own_repository, confidence=0.8, **CPU)
    assert len(detect(own_repository, encoded(scene()))) == 1
    assert not list(own_repository.rglob(".staging"))
