"""What each release stored opens, whole, with today's code. `write_stored.py` made the files."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.build.pipelines.file import PipelineFile
from boxcar.compiler.verify import canvas
from boxcar.core.files import sha256_of
from boxcar.graph.model_file import read_built
from boxcar.graph.session import Session
from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.regression import compare
from boxcar.repository.configs import read_config
from boxcar.repository.store import Repository

from tests.promises.write_stored import BENCH, INPUT_TIME, OUTPUTS, PROBE, STORED, key_paths
from tests.support.gateways import gateway_on
from tests.support.in_process import detect, error_line, inspected, run
from tests.support.project import CPU, contents
from tests.support.scenes import IMAGE, scene

RELEASES = sorted(folder.name for folder in STORED.iterdir())


def copy_of(release, folder):
    shutil.copytree(STORED / release, folder, dirs_exist_ok=True, copy_function=shutil.copy)
    for name in ("photo.png", "clip.mp4"):
        os.utime(folder / name, (INPUT_TIME, INPUT_TIME))
    return folder


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    return copy_of(request.param, tmp_path)


@pytest.fixture(scope="module", params=RELEASES)
def served(request, triton, tmp_path_factory):
    """A release's files, and today's server on its repository and streams."""
    folder = copy_of(request.param, tmp_path_factory.mktemp("stored"))
    with gateway_on(folder / "repository", f"--streams={folder}/streams.yaml") as gateway:
        yield folder, gateway


def test_a_repository_gives_the_same_answers(served):
    folder, gateway = served
    for name, (answer,) in expected_in(folder)["answers"].items():
        found = boxcar.Client(gateway.served.url, name).detect(folder / "photo.png")
        assert found.to_dict()["detections"] == answer["detections"] != []


def test_a_streams_file_and_its_overlay(served):
    folder, gateway = served
    then, now = expected_in(folder)["streams"], gateway.get("/streams").json
    assert [stream["id"] for stream in now] == ["gate", "yard", "door"]
    assert key_paths(then) <= key_paths(now)
    for before, after in zip(then, now, strict=True):
        del before["status"]
        before["source"] = before["source"].rpartition("/")[0] + "/***"  # a path is not shown
        assert {key: after[key] for key in before} == before


def test_a_journal_resumes(served):
    folder, gateway = served
    before = {kind: (folder / f"run.{kind}").read_text() for kind in ("jsonl", "csv", "coco")}
    for kind in before:
        (folder / f"run.{kind}").unlink()
    flags = ("--url", gateway.served.url, "--resume", *OUTPUTS)
    assert "4 done earlier" in run("detect", "photo.png", "clip.mp4", *flags, cwd=folder).stderr
    now = {kind: (folder / f"run.{kind}").read_text() for kind in before}
    assert now["jsonl"] == before["jsonl"]
    # A CSV has gained a last column, and each frame in a COCO file a name of its own.
    assert [row.rpartition(",")[0] for row in now["csv"].splitlines()] == before["csv"].splitlines()
    old, new = json.loads(before["coco"]), json.loads(now["coco"])
    assert (new["annotations"], new["categories"]) == (old["annotations"], old["categories"])
    for was, image in zip(old["images"], new["images"], strict=True):
        image["file_name"] = image.get("video", image["file_name"])
        assert {key: image[key] for key in was} == was


def test_a_repository_rolls_back(stored):
    repository = Repository(stored / "repository")
    assert repository.roll_back("detect") == 1
    assert len(detect(repository.root, IMAGE)) == 2  # version 2 keeps only one


def test_a_repository_takes_a_new_version_and_returns_to_its_own(stored, tiny_model):
    repository = Repository(boxcar.build(tiny_model, stored / "repository", **CPU))
    assert repository.manifest("detect", 3).defaults.confidence == 0.8
    assert [repository.roll_back("detect") for _ in range(2)] == [2, 1]


def test_one_command_upgrades_the_step_code(stored):
    def upgraded():
        return json.loads(run("upgrade", "--repository", root, "--json").stdout)["upgraded"]

    root = stored / "repository"
    (old_module := root / "detect_preprocess/2/boxcar/steps/admission.py").parent.mkdir(
        parents=True
    )
    old_module.touch()
    assert (upgraded()["detect"], upgraded()["detect"]) == ([1, 2], [])
    assert not old_module.exists()
    for name, (answer,) in expected_in(stored)["answers"].items():
        if name == "pipeline":  # its steps call each other, which takes a real Triton
            assert (root / "pipeline@_crops/1/model.py").exists()
        else:
            assert detect(root, IMAGE, name).to_dict()["detections"] == answer["detections"]


def test_a_gpus_segmentation_graph_keeps_its_answers_and_its_fixed_shapes(tmp_path):
    repository = Repository(copy_of("99234cc", tmp_path) / "for-a-gpu")
    manifest = repository.manifest("detect", 1)
    pixels = canvas(manifest.resize, photo=np.asarray(scene()))[None]
    stored = Session(read_built(repository.root / "detect_detector/1/model.onnx"))
    rows, cells = np.split(stored.candidates(pixels)[0].rows, [manifest.candidates])

    assert repository.upgrade("detect") == [1]
    graph = repository.root / "detect_detector/1/model.onnx"
    assert repository.manifest("detect", 1) == manifest
    assert (repository.graph("detect", 1), sha256_of(graph)) == (graph, manifest.graph_sha256)
    (found,) = Session(read_built(graph)).candidates(pixels)
    np.testing.assert_array_equal(found.rows, rows)
    np.testing.assert_array_equal(found.prototypes.planes.reshape(-1, len(cells)).T, cells[:, 6:])
    declared = read_config(graph.parents[1]).output[:2]
    assert [tuple(each.dims) for each in declared] == [rows.shape, found.prototypes.planes.shape]
    assert tensorrt_obstacles(read_built(graph)) == []


def test_a_damaged_segmentation_graph_is_not_taken_for_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))
    root = copy_of("99234cc", tmp_path) / "repository"
    os.truncate(root / "masks_detector/1/model.onnx", 1000)
    assert "damaged" in error_line(run("configure", "masks", "--repository", root, "--iou=0.3"))


def test_a_probe_baseline_still_finds_a_regression(stored):
    rounds = Baseline.read(stored / "baseline.json").rounds
    slower = rounds | {"blank ensemble": [50 * each for each in rounds["blank ensemble"]]}
    outcomes = {each.layer: each.outcome for each in compare(rounds, slower)}
    assert outcomes.keys() - {"ingress"} == {"blank model", "blank ensemble"}
    assert outcomes["blank ensemble"] == "regression" != outcomes["blank model"]


def test_reports_keep_their_fields(server, tiny_model, photo):
    """Only users' own programs read a report back."""
    shutil.copy(tiny_model, photo.with_name("tiny.onnx"))
    commands = {
        "probe": ("probe", "--url", server.url, *PROBE),
        "bench": ("bench", "tiny.onnx", *BENCH),
        "doctor": ("doctor",),
    }
    for name, command in commands.items():
        report = json.loads(run(*command, "--json", cwd=photo.parent).stdout)
        assert report["format_version"] == 1
        for release in RELEASES:
            assert set(expected_in(STORED / release)["fields"].get(name, ())) <= key_paths(report)


def test_the_command_in_a_bench_report_serves(triton, tiny_model, photo):
    for line in {expected_in(STORED / release)["serve"] for release in RELEASES}:
        with Served(tiny_model, *shlex.split(line)[3:]) as server:
            assert len(boxcar.Client(server.url).detect(photo)) == 2


def test_a_contract(tiny_model):
    assert inspected(tiny_model, contract=STORED / "99234cc/contract.yaml").family == "contract"


def test_a_collected_dataset_is_added_to_and_events_keep_their_fields(triton, redis, tmp_path):
    folder = copy_of("99234cc", tmp_path)
    before = contents(folder / "collecting.collect")
    flags = (f"--streams={folder}/collecting.yaml", f"--redis={redis.url}")
    with gateway_on(folder / "repository", *flags) as gateway:
        wait_for(lambda: redis.events("clip") and gateway.status("clip")["state"] == "finished")
    after = contents(folder / "collecting.collect")
    assert before.items() <= after.items()
    assert {Path(each).parent for each in after} == {Path(each).parent for each in before}

    event = redis.events("clip")[0]
    fields = "schema_version stream frame captured_at position model model_version width height"
    assert {*fields.split(), "detections", "metadata"} <= event.keys()
    assert {"label", "class_id", "score", "box"} <= event["detections"][0].keys()
    assert event["schema_version"] == 1


def test_a_pipeline_resumes_its_run_keeps_its_visits_and_classifies_tracks(triton, tmp_path):
    folder = copy_of("1ac4220", tmp_path)
    stored = expected_in(folder)["visits"]
    with gateway_on(folder / "repository", f"--streams={folder}/visits.yaml") as gateway:
        assert gateway.get("/streams/clip/events").json == stored
        flags = ("--url", gateway.served.url, "--model=pipeline")
        resumed = run(
            "detect", "photo.png", *flags, "--resume", "--jsonl=pipeline.jsonl", cwd=folder
        )
        assert "1 done earlier" in resumed.stderr
        *_, last = json.loads(
            run("detect", "clip.mp4", *flags, "--track", "--json", cwd=folder).stdout
        )
        assert [each["attributes"]["colour"]["value"] for each in last["detections"]] == [
            "red",
            "blue",
        ]
    assert len(PipelineFile.read(folder / "pipeline.yaml").entries) == 4


def test_a_killed_store_keeps_its_counts_its_open_visits_and_what_each_sink_lacks(
    triton, redis, tmp_path
):
    folder = copy_of("1ac4220", tmp_path)
    stored = json.loads((folder / "killed.json").read_text())
    flags = (f"--streams={folder}/killed.yaml", f"--redis={redis.url}", "--events-days=36500")
    lacked = {
        sink: [id for own, id in stored["waiting"] if own == sink] for sink in ("redis", "webhook")
    }
    with gateway_on(folder / "repository", *flags) as gateway:
        events = gateway.get("/streams/slow/events").json
        closing = [each for each in events if each not in stored["events"]]
        assert [each for each in events if each not in closing] == stored["events"]
        assert [(each["zone"], each["cut"]) for each in closing] == [("new", True)] * 2
        assert len(gateway.get("/events/search?label=red&zone=gone").json) == 2
        wait_for(lambda: len(redis.events("slow")) > len(lacked["redis"]))
        assert [each["id"] for each in redis.events("slow")][:-1] == lacked["redis"]
        corner = {"polygon": [[0, 0], [1, 0], [1, 1]]}
        zones = {"muted": {"ignore": False}, "gone": corner, "back": corner | {"id": "gone"}}
        counts = gateway.call("PATCH", "/streams/slow", {"zones": zones}).json["status"]["zones"]
        left = {name: (each["entered"], each["left"]) for name, each in counts.items()}
        assert left == {"new": (2, 2), "gone": (0, 0), "back": (2, 2), "muted": (1, 1)}
        assert f"{len(lacked['webhook'])} events wait in the store" in gateway.served.log
