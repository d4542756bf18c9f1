import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import onnx
import pytest

import boxcar
from boxcar.build import tuning
from boxcar.repository.configs import read_config
from boxcar.repository.store import Repository
from tests.support import tiny_models as tiny
from tests.support.in_process import detect, error_line, run
from tests.support.project import ROOT, replace_in
from tests.support.scenes import assert_finds, encoded, scene

VARIANTS = {
    "cpu": {"backend": "onnxruntime", "device": "cpu"},
    "cpu unbatched": {"backend": "onnxruntime", "device": "cpu", "max_batch": 1},
    "tensorrt": {"backend": "tensorrt"},
    "tensorrt unbatched": {"backend": "tensorrt", "max_batch": 1},
    "onnxruntime on a gpu": {"backend": "onnxruntime", "trt_accelerator": True},
}


def contents(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def full_dims(config, port):
    return [-1] * (config.max_batch_size > 0) + list(port.dims)


@pytest.mark.parametrize("variant", VARIANTS)
def test_configs_parse_and_their_tensors_agree(variant, tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path, **VARIANTS[variant])
    ensemble = read_config(root / "detect")
    tensors = {port.name: (port.data_type, list(port.dims)) for port in ensemble.input}

    def assert_provided(port, dims):
        kind, given = tensors[port.name]
        assert kind == port.data_type
        assert all(a == b or -1 in (a, b) for a, b in zip(given, dims, strict=True))

    for step in ensemble.ensemble_scheduling.step:
        config = read_config(root / step.model_name)
        assert list(config.version_policy.specific.versions) == [step.model_version]
        assert set(step.input_map) == {port.name for port in config.input}
        for port in config.input:
            assert_provided(port, full_dims(config, port))
        tensors |= {
            step.output_map[p.name]: (p.data_type, full_dims(config, p)) for p in config.output
        }
    for port in ensemble.output:
        assert_provided(port, port.dims)

    config = read_config(root / "detect_detector")
    if not variant.startswith("cpu"):
        assert config.platform == ("tensorrt_plan" if "tensorrt" in variant else "onnxruntime_onnx")
        assert config.instance_group[0].kind == config.instance_group[0].KIND_GPU
        graph = onnx.load(root / "detect_detector/1/model.onnx").graph
        for value, port in zip(
            (*graph.input, *graph.output), (*config.input, *config.output), strict=True
        ):
            dims = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
            assert (value.name, dims) == (port.name, full_dims(config, port))
        assert [node.op_type for node in graph.node if "pixels" in node.input] == ["Cast"]


def test_built_options_are_the_defaults(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path, classes=["Blue"], **VARIANTS["cpu"])
    assert_finds(detect(root, encoded(scene())), tiny.EXPECTED[1:])
    assert_finds(detect(root, encoded(scene()), classes=""))


def test_the_same_build_changes_nothing(tiny_model, own_repository):
    before = contents(own_repository)
    boxcar.build(tiny_model, own_repository, **VARIANTS["cpu"])
    assert contents(own_repository) == before


def test_versions_are_pruned_and_roll_back(tiny_model, own_repository):
    for confidence in (0.3, 0.4, 0.8):
        boxcar.build(tiny_model, own_repository, confidence=confidence, **VARIANTS["cpu"])
    assert Repository(own_repository).versions("detect") == [2, 3, 4]
    assert not list(own_repository.glob("detect*/1"))
    assert len(detect(own_repository, encoded(scene()))) == 1
    rollback = ("rollback", "detect", "--repository", own_repository)
    assert json.loads(run(*rollback, "--json").stdout)["version"] == 3
    assert len(detect(own_repository, encoded(scene()))) == 2
    run(*rollback)
    assert "no version before 2" in error_line(run(*rollback))


def versions_after(steps, model, root):
    """Builds or rolls back for each step. Returns the live version, and those that are kept."""
    repository = Repository(root)
    for number, step in enumerate(steps.split()):
        if step == "build":
            boxcar.build(model, root, max_detections=number + 1, **VARIANTS["cpu"])
        else:
            repository.roll_back("detect")
    return repository.version_in_use("detect"), repository.versions("detect")


@pytest.mark.parametrize(
    ("steps", "live", "kept"),
    [
        ("build back build back", 1, [1, 2, 3]),
        ("build build back back build", 4, [1, 3, 4]),
        ("build back build back build back build back", 1, [1, 4, 5]),
        ("build build back build back back", 1, [1, 2, 4]),
    ],
)
def test_rollback_returns_to_what_was_live(steps, live, kept, tiny_model, own_repository):
    assert versions_after(steps, tiny_model, own_repository) == (live, kept)


def test_building_again_mends_a_damaged_graph(tiny_model, own_repository):
    (own_repository / "detect_detector/1/model.onnx").write_bytes(b"half a graph")
    boxcar.build(tiny_model, own_repository, **VARIANTS["cpu"])
    assert_finds(detect(own_repository, encoded(scene())))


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


def test_a_failed_build_changes_nothing(tiny_model, own_repository):
    before = contents(own_repository)
    with pytest.raises(boxcar.UsageError, match="nearest class is 'red'"):
        boxcar.build(tiny_model, own_repository, classes="rde")
    assert contents(own_repository) == before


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
    boxcar.build(tiny_model, own_repository, confidence=0.8, **VARIANTS["cpu"])
    assert len(detect(own_repository, encoded(scene()))) == 1
    assert not list(own_repository.rglob(".staging"))


def test_someone_elses_model_is_not_overwritten(tiny_model, tmp_path):
    (tmp_path / "detect").mkdir()
    (tmp_path / "detect/config.pbtxt").write_text('name: "detect"')
    with pytest.raises(boxcar.ModelError, match="did not write"):
        boxcar.build(tiny_model, tmp_path)


def test_labels_stay_text_in_configs(tmp_path):
    names = ['"} evil {', "a\\b", "é'#"]
    root = boxcar.build(
        tiny.ultralytics(tmp_path / "m.onnx", names), tmp_path / "r", **VARIANTS["cpu"]
    )
    assert (
        json.loads(read_config(root / "detect").parameters["boxcar"].string_value)["labels"]
        == names
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name": "../up"}, "cannot stand in a URL"),
        ({"name": "blank"}, "its own models"),
        ({"max_batch": 0}, "--max-batch"),
        ({"max_queue_delay": float("nan")}, "milliseconds"),
        ({"size": "big"}, "--size"),
        ({"mean": "123.7,116.3,103.5"}, "fractions of full scale"),
        ({"std": "0"}, "--std"),
        ({"backend": "openvino", "device": "gpu"}, "different devices"),
        ({"max_bach": 1}, "nearest is max_batch"),
    ],
)
def test_bad_settings(settings, said, tiny_model, tmp_path):
    with pytest.raises(boxcar.UsageError, match=said):
        boxcar.build(tiny_model, tmp_path, **settings)


def test_a_newer_manifest_is_refused(own_repository):
    manifest = own_repository / "detect/1/manifest.json"
    replace_in(manifest, '"format_version": 2', '"format_version": 99')
    with pytest.raises(boxcar.ModelError, match="newer boxcar"):
        Repository(own_repository).manifest("detect", 1)


def test_the_committed_repository_is_what_build_writes(tmp_path, monkeypatch):
    """For the default model on two cores. To refresh it, run `boxcar build` on such a machine."""
    monkeypatch.setattr(tuning, "usable_cores", lambda: 2)
    root = boxcar.build(repository=tmp_path / "built", **VARIANTS["cpu"])
    committed = ROOT / "model_repository"
    tracked = [*root.glob("*/config.pbtxt"), root / "blank/1/model.py"]
    assert {folder.name for folder in committed.iterdir()} == {
        folder.name for folder in root.iterdir()
    }
    for path in tracked:
        assert path.read_text() == (committed / path.relative_to(root)).read_text()
    shutil.rmtree(root)
