"""The plans that a build puts into a repository.

TensorRT for RTX really builds them. The GPU, and the Triton that would run a plan, are stand-ins.
"""

import json
from types import SimpleNamespace

import pytest

import boxcar
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.gpus.survey import Survey
from boxcar.backends.tensorrt import plans as tensorrt_plans
from boxcar.backends.tensorrt.backend import TensorRt
from boxcar.build.configuring import configure
from boxcar.build.settings import ServingSettings
from boxcar.repository.configs import read_config
from boxcar.repository.store import Repository
from boxcar.server import gpu, plan_building
from boxcar.server.copies import Copies
from boxcar.server.detector_check import detector_check

from tests.support import gpu_machines
from tests.support.in_process import run
from tests.support.project import CPU, contents
from tests.support.tiny_stages import usual_entries, write_pipeline

T4 = Gpu(0, gpu_machines.T4, "Tesla T4", "580.65.06", capability="7.5")
L4 = Gpu(0, gpu_machines.L4, "NVIDIA L4", "580.65.06", capability="8.9")
DETECTOR, STAGE = "detect_detector", "detect@colour"


@pytest.fixture
def machine(real_builder, triton, tmp_path, monkeypatch):
    """It has NVIDIA's Triton and `gpus`. A plan passes unless its precision is in `failing`."""
    machine = SimpleNamespace(gpus=[T4], failing=(), checked={})

    def check_of(release, model, _installation, gpus):
        def check(engine):
            config = release.running(model, {gpus[0]: engine}).configs[release.models.index(model)]
            loaded = release.graph_of(model).with_name(config.default_model_filename)
            if engine.precision in machine.failing:
                raise boxcar.ServerError("its answers are wrong")
            machine.checked[model] = loaded.read_bytes()

        return check

    for module in (plan_building, gpu):
        monkeypatch.setattr(module, "survey", lambda: Survey(machine.gpus, "NVML finds no GPU"))
        monkeypatch.setattr(module, "detector_check", check_of)
    monkeypatch.setattr(TensorRt, "missing", lambda _: None)
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))
    return machine


@pytest.fixture
def build(tiny_model, tmp_path):
    """Builds a detector, or a pipeline with one second stage, always into one repository."""
    then = {"colour": usual_entries(tmp_path)["colour"]}
    file = write_pipeline(tmp_path / "p.yaml", tiny_model, then)

    def built(pipeline=False, **settings):
        model, settings = file if pipeline else tiny_model, {"backend": "tensorrt"} | settings
        return Repository(boxcar.build(model, tmp_path / "models", **settings))

    return built


def loadable(repository):
    """The plans that a bare Triton would load, by model. None stands for a missing one."""
    found = {}
    for config in map(read_config, repository.root.iterdir()):
        if config.platform == "tensorrt_plan":
            (version,) = config.version_policy.specific.versions
            name = config.default_model_filename or "model.plan"
            file = repository.root / config.name / str(version) / name
            found[config.name] = file.read_bytes() if file.exists() else None
    return found


def configured(repository, **settings):
    given = ServingSettings.of(settings)
    return configure(repository, "detect", given, make_plans=plan_building.make_plans)


def test_without_a_gpu_the_command_says_that_there_is_no_plan(tiny_model, tmp_path):
    command = ("build", tiny_model, "--backend=tensorrt", "--repository", tmp_path)
    done = run(*command)
    assert "No TensorRT plan can be built here. It needs a GPU" in done.stderr
    assert f"no checked TensorRT plan for {DETECTOR}" in done.stdout
    assert "run `boxcar build` on that Triton's GPU" in done.stdout
    assert json.loads(run(*command, "--json").stdout)["plans"] == {DETECTOR: None}


def test_a_build_for_the_cpu_says_nothing_of_plans(tiny_model, tmp_path):
    done = run("build", tiny_model, "--device=cpu", "--repository=models", cwd=tmp_path)
    assert done.returncode == 0 and "TensorRT" not in done.stdout + done.stderr


def test_a_pipeline_gets_the_very_plans_that_were_checked(machine, build):
    repository = build(pipeline=True)
    assert loadable(repository) == machine.checked
    assert (
        set(machine.checked) == {DETECTOR, STAGE} and min(map(len, machine.checked.values())) > 999
    )
    assert not any(path.is_symlink() for path in repository.root.rglob("*"))


def test_a_fall_back_is_reported_in_its_own_precision(machine, build):
    machine.failing = ["fp16"]
    said = run("rollback", "detect", "--to=1", "--repository", build().root).stdout
    assert "on tensorrt (GPU), in FP32." in said
    assert f"{DETECTOR} has a checked plan in FP32, for Tesla T4 with TensorRT 1." in said


def test_a_build_whose_plans_all_fail_changes_nothing(machine, build):
    repository, machine.failing = build(**CPU), ["fp16", "fp32"]
    before = contents(repository.root)
    with pytest.raises(boxcar.ServerError, match="its answers are wrong"):
        build()
    assert contents(repository.root) == before


def test_the_real_check_gives_the_plan_to_a_triton(machine, build, triton, monkeypatch):
    if not triton.embedded:
        pytest.skip("needs a Triton that has no TensorRT backend")
    monkeypatch.setattr(plan_building, "detector_check", detector_check)
    with pytest.raises(boxcar.ServerError, match=f"load '{DETECTOR}' .* backend 'tensorrt'"):
        build(precision="fp32")


def test_the_same_build_on_a_gpu_adds_the_plans(machine, build):
    machine.gpus = []
    assert loadable(build(pipeline=True)) == {DETECTOR: None, STAGE: None}
    machine.gpus = [T4]
    repository = build(pipeline=True)
    assert (loadable(repository), repository.versions("detect")) == (machine.checked, [1])


@pytest.mark.parametrize("gpus", [[T4], []], ids=["the same GPU", "none"])
def test_the_same_build_leaves_its_plan_alone(gpus, machine, build):
    plan = build().root / DETECTOR / "1/model.plan"
    before, machine.gpus, machine.checked = plan.stat().st_ctime_ns, gpus, {}
    build()
    assert (plan.stat().st_ctime_ns, machine.checked) == (before, {})


def test_the_same_build_replaces_a_plan_for_another_gpu(machine, build):
    build()
    machine.gpus = [L4]
    repository = build()
    assert repository.plans("detect", 1)[DETECTOR].gpu == L4.name
    assert loadable(repository) == machine.checked


def test_the_same_build_replaces_a_damaged_plan(machine, build):
    (build().root / DETECTOR / "1/model.plan").write_bytes(b"cut short")
    assert loadable(build()) == machine.checked


@pytest.mark.parametrize("lack", ["backend", "capability"])
def test_a_gpu_that_cannot_build_is_no_error(lack, machine, build, log, monkeypatch):
    if lack == "backend":
        monkeypatch.setattr(TensorRt, "missing", lambda _: "The embedded Triton lacks the backend.")
    else:
        machine.gpus = [T4._replace(capability="7.0")]
    assert loadable(build()) == {DETECTOR: None}
    assert any("No TensorRT plan" in line and lack in line for line in log.messages)


def test_plans_follow_their_version_without_a_gpu(machine, build):
    repository, machine.gpus = build(pipeline=True), []
    assert configured(repository, confidence=0.7) == 2
    assert loadable(repository) == machine.checked
    configured(repository, max_batch=2)
    assert loadable(repository) == machine.checked | {DETECTOR: None}
    repository.roll_back("detect", 1)
    assert loadable(repository) == machine.checked


def test_another_batch_size_gets_another_plan(machine, build):
    repository = build()
    first = loadable(repository)
    configured(repository, max_batch=2)
    assert loadable(repository) == machine.checked != first


def test_a_staged_version_brings_its_plans_when_it_is_promoted(machine, build):
    build(**CPU)
    repository = build(pipeline=True, stage=True)
    assert loadable(repository) == {}
    repository.promote("detect", 2, 1)
    assert loadable(repository) == machine.checked


@pytest.mark.parametrize("other", ["GPU", "TensorRT"])
def test_a_server_elsewhere_builds_plans_of_its_own(
    other, machine, build, triton, tmp_path, log, monkeypatch
):
    repository = build(pipeline=True)
    for plan in repository.root.rglob("*.plan"):
        plan.write_bytes(b"does not fit")
    if other == "GPU":
        machine.gpus = [L4]
    else:
        monkeypatch.setattr(tensorrt_plans, "tensorrt_version", lambda _: "TensorRT 99")
    log.clear()
    release = Copies(tmp_path / "server").detector(repository, "detect", 1)
    gpu.GpuChoice(triton, None).prepare(release)
    assert sum(line.startswith("Preparing") for line in log.messages) == 2
    served = [plan.read_bytes() for plan in release.folder.rglob("*.plan")]
    assert served and b"does not fit" not in served


def test_a_record_from_a_newer_boxcar_is_refused(build):
    repository = build()
    (repository.root / "detect/1/plans.json").write_text('{"format_version": 2}')
    with pytest.raises(boxcar.ModelError, match="from a newer boxcar"):
        build()
