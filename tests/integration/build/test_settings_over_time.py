"""`boxcar configure`, `boxcar upgrade`, and the settings that a new build keeps."""

import json
import re
import shutil

import pytest
from benchmarks.fixtures.harness import Served

import boxcar
from boxcar.repository.step_code import this_boxcar
from boxcar.repository.store import Repository
from boxcar.server.private import private_triton

from tests.support import tiny_models as tiny
from tests.support.in_process import error_line, run
from tests.support.project import CPU, contents
from tests.support.scenes import IMAGE, assert_finds

CHOSEN = {"confidence": 0.6, "classes": "blue", "max_image_bytes": "10MiB"}


def live(root):
    repository = Repository(root)
    return repository.manifest("detect", repository.require("detect"))


def summary(manifest):
    names = [manifest.labels[index] for index in manifest.defaults.classes]
    return manifest.defaults.confidence, names, manifest.limits.max_image_bytes


def test_a_build_keeps_the_live_settings_and_says_what_changed(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path, **CHOSEN, **CPU)
    again = ("build", tiny_model, "--repository", root, "--backend=onnxruntime", "--device=cpu")
    said = run(*again, "--instances=3").stderr
    assert summary(live(root)) == (0.6, ["blue"], 10 * 2**20)
    assert (
        re.search("Changed from version 1: .*--instances 1 to 3", said)
        and "--confidence 0.6" in said
    )

    run(*again)
    assert Repository(root).versions("detect") == [1, 2]

    assert "--classes blue to none" in run(*again, "--reset").stderr
    assert (summary(live(root)), live(root).batching.instances) == ((0.25, [], 64 * 2**20), 1)


def test_kept_classes_follow_their_names(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path / "r", **CHOSEN, **CPU)
    boxcar.build(tiny.ultralytics(tmp_path / "m.onnx", ["blue", "b", "c"]), root, **CPU)
    assert live(root).defaults.classes == (0,)
    with pytest.raises(boxcar.UsageError, match=r"blue.*--reset"):
        boxcar.build(tiny.ultralytics(tmp_path / "m.onnx", ["a", "b", "c"]), root, **CPU)


def test_configure_needs_no_source_and_reaches_a_running_server(triton, tiny_model, tmp_path):
    source = shutil.copy(tiny_model, tmp_path)
    root = boxcar.build(source, tmp_path / "r", **CPU)
    (tmp_path / tiny_model.name).unlink()
    here = ("detect", "--repository", root)
    with Served("--repository", root) as served, boxcar.Client(served.url) as client:
        done = run(
            "configure", *here, "--classes=blue", "--max-image-bytes=2KiB", "--wait", "--json"
        )
        assert json.loads(done.stdout)["version"] == 2
        assert list(client.detect(IMAGE).labels) == ["blue"]
        with pytest.raises(boxcar.RequestError, match="too large"):
            client.detect(IMAGE + bytes(2048))
    assert "already" in run("configure", *here, "--classes=blue").stderr
    assert "dog" in error_line(run("configure", *here, "--classes=dog"), 2)
    assert "Name a setting" in error_line(run("configure", *here), 2)
    boxcar.build(tiny_model, root, iou=0.5, **CPU)
    assert summary(live(root)) == (0.25, ["blue"], 2048)


def test_serve_runs_todays_steps_and_upgrade_gives_them_to_a_bare_triton(triton, own_repository):
    fresh = contents(own_repository)
    assert live(own_repository).built_by == this_boxcar()
    for module in own_repository.rglob("steps/requests.py"):
        module.write_text("raise RuntimeError('the code of an earlier boxcar')")
    with Served("--repository", own_repository) as served:
        assert_finds(boxcar.Client(served.url).detect(IMAGE))
        assert "run `boxcar upgrade" in served.log

    assert "upgraded version 1" in run("upgrade", "--repository", own_repository).stdout
    assert contents(own_repository) == fresh

    def fill(_, mirror):
        shutil.copytree(own_repository, mirror.root, dirs_exist_ok=True)

    with private_triton(triton, fill) as own:
        assert_finds(boxcar.Client(str(own.grpc)).detect(IMAGE))
