"""`boxcar build`, `rollback` and `remove`."""

import json
import multiprocessing
import os
import shutil
import signal
from itertools import count, groupby
from pathlib import Path

import pytest

import boxcar
from boxcar.repository.configs import read_config
from boxcar.repository.store import Repository

from tests.support import tiny_models as tiny
from tests.support.in_process import detect, error_line, run
from tests.support.project import CPU, contents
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
    assert "the better on this CPU" in built.stderr
    assert Repository(own_repository).detectors() == {"detect": 1, "x": 1}
    run("remove", "x", "--repository", own_repository)
    assert contents(own_repository) == before
    assert "It has detect" in error_line(run("remove", "x", "--repository", own_repository))


def add(repository):
    repository.add(repository.manifest("detect", 1), repository.graph("detect", 1))


def promote(repository):
    repository.promote("detect", 3, 2)


def roll_back(repository):
    repository.roll_back("detect")


def change_and_die(change, root, moves):
    """It is killed before its `moves`-th rename."""

    def counted(move):
        def wrapper(*arguments):
            nonlocal moves
            moves -= 1
            if moves < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return move(*arguments)

        return wrapper

    Path.rename, Path.replace = counted(Path.rename), counted(Path.replace)
    change(Repository(root))


@pytest.fixture(scope="module")
def three_versions(tiny_model, tiny_repository, tmp_path_factory):
    """2 is live and finds one square. 1, and the staged 3, find two."""
    root = shutil.copytree(tiny_repository, tmp_path_factory.mktemp("three") / "r")
    boxcar.build(tiny_model, root, confidence=0.8, **CPU)
    return boxcar.build(tiny_model, root, confidence=0.3, stage=True, **CPU)


@pytest.mark.thorough
@pytest.mark.parametrize(("change", "target"), [(add, 4), (promote, 3), (roll_back, 1)])
def test_a_kill_at_any_point_leaves_a_repository_that_serves(
    change, target, three_versions, tmp_path
):
    seen = []
    for moves in count():
        root = shutil.copytree(three_versions, tmp_path / str(moves))
        changing = multiprocessing.get_context("fork").Process(
            target=change_and_die, args=(change, root, moves)
        )
        changing.start()
        changing.join()
        repository = Repository(root)
        seen.append(live := repository.require("detect"))
        assert len(detect(root, encoded(scene()))) == (1 if live == 2 else 2)
        assert repository.history("detect").chain[0] == live
        for step in read_config(root / "detect").ensemble_scheduling.step:  # as a bare Triton needs
            assert live in read_config(root / step.model_name).version_policy.specific.versions
        repository.add(repository.manifest("detect", live), repository.graph("detect", live))
        assert not list(root.rglob(".staging"))
        if changing.exitcode != -signal.SIGKILL:
            break
    assert changing.exitcode == 0 and len(seen) > 6
    assert [version for version, _ in groupby(seen)] == [2, target]
