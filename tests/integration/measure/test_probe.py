import json
import subprocess
import sys

import numpy as np
import pytest
from benchmarks.fixtures.harness import BOXCAR, Served, blank_triton
from benchmarks.fixtures.traffic import Traffic, wait_for
from click.testing import CliRunner
from PIL import Image

from boxcar.cli.probe import probe_command
from boxcar.client.statistics import totals_of
from boxcar.measure.probe import noise
from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.cpu import ServerCpu
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.layers import ECHO, LIVE
from boxcar.measure.probe.run import ProbePlan, about_server, endpoints_of, probe, triton_behind

from tests.support.in_process import error_line, run
from tests.support.probe_rounds import TYPICAL, rounds
from tests.support.project import ROOT, replaced

QUICK = ("--seconds=0.3", "--no-curl")
ONE_CONDITION = ("--protocol=http-json", "--connection=kept-alive", "--gap=0", "--payload=1")


def test_the_launcher_starts_its_own_server(triton, program, tmp_path):
    program("curl")
    launcher = ROOT / "tools/latency_probe.py"
    flags = ["--json", "--seconds=0.5", "--rate=50", f"--plot={tmp_path}/p.png"]
    report = json.loads(
        subprocess.run([sys.executable, launcher, *flags], capture_output=True).stdout
    )
    assert [layer["name"] for layer in report["ladder"]] == [*TYPICAL, "ingress"]
    assert len(report["variations"]) == 6 and report["fixed_rate"]["count"] == 25
    blank = report["ladder"][2]
    assert sum(map(len, blank["samples_ms"])) == blank["count"]
    assert sum(blank["share_ms"].values()) == pytest.approx(blank["ms"]["mean"], abs=0.01)
    assert (
        len(report["curl"]["parts_ms"]) == 4 and report["server"]["version"] and report["verdict"]
    )
    assert Image.open(tmp_path / "p.png").width > 500


@pytest.mark.parametrize("protocol", ["http-json", "grpc"])
def test_an_image_adds_the_ensemble_and_its_steps(protocol, server, photo):
    flags = [f"--url={server.url}", f"--grpc-url={server.grpc_url}", f"--image={photo}"]
    flags += ["--gap=0", "--payload=1"]
    done = run("probe", *flags, *QUICK, "--protocol", protocol)
    assert done.returncode == 0
    for text in ("\ningress ", "detector ensemble", "preprocess step", "postprocess step", "#"):
        assert text in done.stdout


def test_from_another_machine_every_layer_includes_the_ingress(server, photo, monkeypatch):
    monkeypatch.setattr("boxcar.measure.probe.run._is_this_machine", lambda _: False)
    plan = ProbePlan(feed=Feed.of(photo), layers_only=True, seconds=0.1)
    report = probe(endpoints_of(server.url, None), plan)
    assert [layer.name for layer in report.layers] == [*TYPICAL, "detector ensemble"]
    assert "Every layer includes the ingress" in report.notes[0]
    assert not Baseline.of(report).cpu_rounds


def test_the_cpu_time_includes_the_ingress_and_the_steps(server):
    endpoints = endpoints_of(server.url, None)
    behind = triton_behind(endpoints, about_server(server.address))
    cpu = ServerCpu.find(behind.http, endpoints.http)
    triton = server.process_of("tritonserver")
    processes = [triton, *triton.children(recursive=True), server.process_of("boxcar.ingress")]
    at_least = sum(sum(each.cpu_times()[:2]) for each in processes)
    assert cpu.seconds() >= at_least


def test_a_process_that_forwards_a_port_is_not_taken_for_triton(server):
    assert ServerCpu.find(server.address, server.address) is None


def test_other_traffic_is_noticed(server, photo):
    with Traffic(server.address, photo.read_bytes(), clients=1):
        done = run("probe", "--url", server.url, "--image", photo, *ONE_CONDITION, *QUICK)
    assert "Other traffic reached detect" in done.stderr


@pytest.mark.thorough
def test_the_watchdog_is_not_other_traffic(triton, tiny_repository, faults, photo):
    """The detector is slow, so that a watchdog's inference comes while the probe times it."""
    faults.add("detect_detector", "execute", 0.2)
    flags = ["--image", photo, *ONE_CONDITION, "--seconds=7", "--no-curl", "--json"]
    with Served("--repository", tiny_repository) as served:
        report = json.loads(run("probe", "--url", served.url, *flags).stdout)
    assert not [note for note in report["notes"] if "Other traffic" in note]
    shares = {layer["name"]: layer["share_ms"] for layer in report["ladder"]}
    assert shares["detector step"]["compute"] >= 200
    assert shares["detector ensemble"] is not None


def test_no_p99_from_a_few_samples(server):
    flags = ["--url", server.url, *QUICK, "--rate=20", *ONE_CONDITION]
    paced = json.loads(run("probe", *flags, "--json").stdout)["fixed_rate"]
    assert (paced["count"], paced["ms"]["p90"], paced["ms"]["p99"]) == (6, None, None)
    done = run("probe", *flags, "--max-p99-ms=1e-6")
    assert "p99 of" not in " ".join(done.stdout.split())
    assert "max is" in error_line(done)


@pytest.fixture(scope="module")
def baseline(server):
    plan = ProbePlan(layers_only=True, seconds=0.3)
    return Baseline.of(probe(endpoints_of(server.url, None), plan))


@pytest.fixture
def invoke(server, monkeypatch):
    """Runs the command on a machine that seems busy or quiet, whatever the other tests do."""

    def invoke(*flags, noisy):
        monkeypatch.setattr(noise, "is_noisy", lambda _: noisy)
        monkeypatch.setattr("boxcar.cli.probe.start_logging", lambda: None)
        flags = ["--url", server.url, *QUICK, *map(str, flags)]
        return CliRunner().invoke(probe_command, flags, standalone_mode=False)

    return invoke


@pytest.mark.parametrize(
    ("factor", "noisy", "flags", "outcome", "status"),
    [
        (1e4, False, ["--strict"], "ok", 0),
        (1e-4, False, [], "regression", 1),
        (1e-4, True, [], "too noisy to tell", 0),
        (1e4, True, ["--strict"], "too noisy to tell", 1),
    ],
)
def test_the_check_sets_the_exit_code(
    factor, noisy, flags, outcome, status, baseline, invoke, tmp_path
):
    """The factor is far beyond what other tests' load can do to the controls."""
    scaled = {
        name: np.multiply(ms, 1 if name in (ECHO, LIVE) else factor).clip(1e-5)
        for name, ms in baseline.rounds.items()
    }
    Baseline(baseline.condition, scaled).write(tmp_path / "b.json")
    done = invoke(f"--check={tmp_path}/b.json", "--tolerance=10", *flags, noisy=noisy)
    assert done.return_value == status
    assert f"blank ensemble: {outcome}" in done.stdout and f"Check: {outcome}." in done.stdout


@pytest.mark.parametrize("noisy", [False, True])
def test_a_baseline_is_saved_only_on_a_quiet_machine(noisy, invoke, photo, tmp_path):
    done = invoke("--image", photo, "--save-baseline", path := tmp_path / "b.json", noisy=noisy)
    assert (done.return_value, path.exists()) == ((1, False) if noisy else (0, True))
    assert noisy or "detector step" in Baseline.read(path).cpu_rounds


def test_a_check_must_compare_the_detector_that_it_is_given(baseline, server, photo, tmp_path):
    baseline.write(tmp_path / "b.json")
    done = run("probe", "--url", server.url, "--check", tmp_path / "b.json", "--image", photo)
    assert "Save a new one with --image" in error_line(done, 2)


def test_no_budget_is_said_to_be_met_where_none_is_given(server, photo):
    done = run("probe", "--url", server.url, "--images", photo, "--rate=20", "--seconds=0.1")
    assert "answered" in done.stdout and "met" not in done.stdout


def failure(server, *flags):
    return error_line(run("probe", "--url", server.url, *QUICK, *flags))


def test_a_budget_sets_the_exit_code(server):
    assert "over its budget" in failure(server, *ONE_CONDITION, "--max-p50-ms=1e-6")


@pytest.mark.parametrize(
    ("model", "status", "said"),
    [
        ("nothing", 1, "no model named nothing"),
        ("detect_detector", 2, "--shape pixels=1,N,N,3"),
        ("detect", 2, "Pass --image FILE"),
    ],
)
def test_a_model_that_is_missing_or_needs_an_input(model, status, said, server):
    assert said in error_line(run("probe", "--url", server.url, f"--model={model}"), status)


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda whole: whole[:200], "damaged, or not a baseline"),
        (lambda whole: "[]", "damaged, or not a baseline"),
        (lambda whole: replaced(whole, "socket echo", "x"), "damaged, or not a baseline"),
        (lambda whole: replaced(whole, "http-json", "x"), "damaged, or not a baseline"),
        (lambda whole: replaced(whole, '_version": 1', '_version": 2'), "newer boxcar"),
    ],
)
def test_a_bad_baseline(harm, said, server, tmp_path):
    path = tmp_path / "baseline.json"
    Baseline(Condition(), rounds(0)).write(path)
    path.write_text(harm(path.read_text()))
    assert said in failure(server, "--check", path)


def test_a_server_that_dies_mid_run_and_then_is_missing(triton):
    with blank_triton() as endpoints:
        command = [*BOXCAR, "probe", f"--url={endpoints.http}", "--gap=20", "--seconds=60"]
        probe = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: totals_of(endpoints.http, "blank").succeeded > 30)
    printed, errors = probe.communicate(timeout=60)
    assert (probe.returncode, printed, errors.count("\n")) == (1, "", 1)
    assert "stopped answering" in errors
    assert "No answer from" in error_line(run("probe", f"--url={endpoints.http}"))


def test_the_fixture_in_a_users_suite(pytester, server):
    pytester.makepyfile("""
        import pytest
        from boxcar.measure.probe import noise

        @pytest.mark.latency
        def test_generous(boxcar_latency, monkeypatch):
            monkeypatch.setattr(noise, "is_noisy", lambda _: False)
            assert boxcar_latency.check("saved.json", seconds=0.3, max_p99_ms=60000)["ladder"]

        @pytest.mark.latency
        def test_impossible(boxcar_latency):
            boxcar_latency.check(seconds=0.3, max_p50_ms=1e-6)

        @pytest.mark.latency
        @pytest.mark.parametrize("strict", [False, True])
        def test_busy(strict, boxcar_latency, monkeypatch):
            monkeypatch.setattr(noise, "is_noisy", lambda _: True)
            boxcar_latency.check("saved.json", seconds=0.3, strict=strict)
    """)

    def chosen(*flags):
        return pytester.runpytest_subprocess("-m", "latency", f"--boxcar-url={server.url}", *flags)

    pytester.runpytest_subprocess().assert_outcomes(skipped=4)
    chosen("--boxcar-save-baselines").assert_outcomes(passed=1, failed=3)
    assert Baseline.read(pytester.path / "saved.json").rounds.keys() == {*TYPICAL, "ingress"}
    chosen("-k", "busy").assert_outcomes(skipped=1, failed=1)
    chosen("-k", "busy", "--boxcar-strict").assert_outcomes(failed=2)
