"""`boxcar detect --resume` when something has changed since the first run."""

import json
import os
import subprocess

import pytest
from benchmarks.fixtures.harness import BOXCAR, Served
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.support import tiny_models as tiny
from tests.support import videos
from tests.support.in_process import error_line, run
from tests.support.project import CPU
from tests.support.scenes import SQUARES, scene

pytestmark = pytest.mark.usefixtures("triton")


def detect(url, folder, *arguments):
    return run("detect", *arguments, "--url", url, "--jsonl=r.jsonl", "--resume", cwd=folder)


def labels_by_file(folder):
    records = map(json.loads, (folder / "r.jsonl").read_text().splitlines())
    return sorted((r["file"], [found["label"] for found in r["detections"]]) for r in records)


def test_an_image_that_changed_is_done_again(server, tmp_path):
    for name in ("a.png", "b.png"):
        scene().save(tmp_path / name)
    detect(server.url, tmp_path, "a.png", "b.png")
    scene(squares=SQUARES[1:]).save(tmp_path / "a.png")
    os.utime(tmp_path / "a.png", (0, 0))  # as a copy that keeps its time would leave it
    assert "1 done earlier" in detect(server.url, tmp_path, "a.png", "b.png").stderr
    assert labels_by_file(tmp_path) == [("a.png", ["blue"]), ("b.png", ["red", "blue"])]


def test_a_video_that_changed_leaves_none_of_its_old_frames(server, tmp_path):
    for frames in (10, 4):
        videos.encode(tmp_path / "a.mp4", frames)
        detect(server.url, tmp_path, "a.mp4", "--output-dir=each")
    assert len(labels_by_file(tmp_path)) == len(list(tmp_path.glob("each/*/*.json"))) == 4


@pytest.mark.thorough
@pytest.mark.parametrize("change", [{"labels": "names.txt"}, {"channel_order": "bgr"}], ids=str)
def test_another_build_with_the_same_number_is_refused(
    change, server, tiny_model, photo, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("one\ntwo\nthree")
    detect(server.url, tmp_path, photo, "--coco=r.json")
    before = (tmp_path / "r.json").read_text()
    with Served("--repository", boxcar.build(tiny_model, "other", **change, **CPU)) as other:
        said = error_line(detect(other.url, tmp_path, photo, "--coco=r.json"), 2)
    assert "another version of the detector" in said
    assert (tmp_path / "r.json").read_text() == before


@pytest.mark.thorough
def test_a_switch_in_the_middle_stops_the_run(own_repository, tmp_path):
    """The second input is a pipe, which holds the run until the new version is live."""
    scene().save(tmp_path / "a.png")
    os.mkfifo(tmp_path / "b.png")
    renamed = tiny.ultralytics(tmp_path / "m.onnx", ["one", "two", "three"])
    with Served("--repository", own_repository) as served:
        command = [*BOXCAR, "detect", "a.png", "b.png", f"--url={served.url}", "--jsonl=r.jsonl"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
            with (tmp_path / "b.png").open("wb") as pipe:
                boxcar.build(renamed, own_repository, **CPU)
                wait_for(lambda: "Serving version 2" in served.log)
                pipe.write((tmp_path / "a.png").read_bytes())
            said = running.communicate(timeout=60)[1]
    assert running.returncode == 1 and "Another version of the detector went live" in said
    assert labels_by_file(tmp_path) == [("a.png", ["red", "blue"])]
