import json
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from tools.harness import BOXCAR, Served, blank_triton
from tools.traffic import Traffic, wait_for

from boxcar import RequestError
from boxcar.client.statistics import totals_of
from boxcar.measure.probe.conditions import Condition, parse_values
from boxcar.measure.probe.ladder import BLANK_RUNG, CHAIN, ECHO, LIVE
from boxcar.measure.probe.regression import Baseline, compare, overall
from boxcar.measure.probe.series import Sampler, Series
from tests.support.in_process import error_line, patch_step, run
from tests.support.project import ROOT

QUICK = ("--seconds=0.3", "--no-curl")
TYPICAL = {ECHO: 0.03, LIVE: 0.05, BLANK_RUNG: 0.2, CHAIN: 0.4}


def rounds(seed, machine=1.0, noise=0.1, count=40, **added):
    """A machine whose speed drifts from round to round, and rungs with noise of their own."""
    random = np.random.default_rng(seed)
    drift = machine * random.lognormal(0, 0.4, count)
    return {
        name: (ms + added.get(name, 0)) * drift * random.lognormal(0, noise, count)
        for name, ms in TYPICAL.items()
    }


@pytest.mark.parametrize("seed", range(20))
def test_regression_statistics(seed):
    baseline = rounds(100 + seed)
    assert overall(compare(baseline, rounds(seed, machine=5))) == "ok"
    findings = compare(baseline, rounds(seed, machine=0.3, **{BLANK_RUNG: 0.5}))
    assert [(each.rung, each.outcome) for each in findings] == [
        (BLANK_RUNG, "regression"),
        (CHAIN, "ok"),
    ]
    assert findings[0].low < findings[0].slowdown == pytest.approx(3.5, rel=0.15)
    assert overall(compare(baseline, rounds(seed, noise=3, count=8))) == "too noisy to tell"


def test_one_control_moving_is_no_regression():
    assert overall(compare(rounds(0), rounds(1, **{ECHO: -0.025}))) == "ok"


def test_a_fixed_rate_shows_a_stall_in_every_request_that_it_delayed():
    stalls = iter([0.2])
    series = Series("stalling", lambda: time.sleep(next(stalls, 0)))
    Sampler(None).at_fixed_rate(series, rate=100, seconds=0.4)
    assert sum(sample > 0.1 for sample in series.samples) >= 10


def test_failures_are_not_samples():
    calls = iter(range(100))

    def call():
        if next(calls) % 2:
            raise RequestError("no")

    series = Series("flaky", call)
    Sampler(None).take(series, 10, 60)
    assert (len(series.samples), series.failed) == (10, 9)


def test_flag_values():
    assert parse_values("payload", "16, 100kB,1.5 MiB") == [16, 100_000, 1_572_864]


def test_the_launcher_starts_its_own_server(triton, program, tmp_path):
    program("curl")
    launcher = ROOT / "tools/latency_probe.py"
    flags = ["--json", "--seconds=0.5", "--rate=50", f"--plot={tmp_path}/p.png"]
    report = json.loads(
        subprocess.run([sys.executable, launcher, *flags], capture_output=True).stdout
    )
    assert [rung["name"] for rung in report["ladder"]] == list(TYPICAL)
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
    flags = [
        "--url",
        server.url,
        "--grpc-url",
        server.grpc_url,
        "--image",
        photo,
        "--gap=0",
        "--payload=1",
    ]
    done = run("probe", *flags, *QUICK, "--protocol", protocol)
    assert done.returncode == 0
    for rung in ("detector ensemble", "preprocess step", "detector step", "postprocess step", "#"):
        assert rung in done.stdout


def test_other_traffic_is_noticed(server, photo):
    with Traffic(server.address, photo.read_bytes(), clients=1):
        done = run("probe", "--url", server.url, "--image", photo, "--gap=0", *QUICK)
    assert "Other traffic reached detect" in done.stderr


def test_the_watchdog_is_not_other_traffic(triton, own_repository, photo):
    """The detector is slow, so that the watchdog's inference is sure to fall into a turn."""
    patch_step(own_repository / "detect_detector/1", "execute", "time.sleep(0.2)")
    flags = ["--image", photo, "--gap=0", "--payload=1", "--seconds=7", "--no-curl", "--json"]
    with Served("--repository", own_repository) as served:
        report = json.loads(run("probe", "--url", served.url, *flags).stdout)
    assert not [note for note in report["notes"] if "Other traffic" in note]
    shares = {rung["name"]: rung["share_ms"] for rung in report["ladder"]}
    assert shares["detector step"]["compute"] >= 200
    assert shares["detector ensemble"] is not None


def test_no_p99_from_a_few_samples(server):
    flags = ["--url", server.url, *QUICK, "--rate=20", "--gap=0", "--payload=1"]
    paced = json.loads(run("probe", *flags, "--json").stdout)["fixed_rate"]
    assert (paced["count"], paced["ms"]["p90"], paced["ms"]["p99"]) == (6, None, None)
    done = run("probe", *flags, "--max-p99-ms=1e-6")
    assert "p99 of" not in " ".join(done.stdout.split())
    assert "max is" in error_line(done)


def test_check_and_budgets_set_the_exit_code(server, tmp_path):
    path, flags = tmp_path / "baseline.json", ["--url", server.url, *QUICK]
    assert run("probe", *flags, "--save-baseline", path, "--max-p99-ms=60000").returncode == 0
    saved = Baseline.read(path)
    for factor, status in ((1000, 0), (0.001, 1)):
        Baseline(
            saved.condition, saved.rounds | {CHAIN: np.multiply(saved.rounds[CHAIN], factor)}
        ).write(path)
        done = run("probe", *flags, "--check", path, "--tolerance=20")
        assert (done.returncode, "error: blank ensemble: regression" in done.stderr) == (
            status,
            bool(status),
        )
    assert "over its budget" in error_line(run("probe", *flags, "--gap=0", "--max-p50-ms=1e-6"))


def test_one_line_errors(server, tmp_path):
    def failure(*flags):
        return error_line(run("probe", "--url", server.url, *QUICK, *flags))

    assert "no model named nothing" in failure("--model=nothing")
    assert "takes pixels UINT8" in failure("--model=detect_detector")
    assert "pass --image" in failure("--model=detect")
    path = tmp_path / "baseline.json"
    Baseline(Condition(), rounds(0)).write(path)
    whole = path.read_text()
    for text in (
        whole[:200],
        "[]",
        whole.replace("socket echo", "x"),
        whole.replace("http-json", "x"),
    ):
        path.write_text(text)
        assert "damaged, or not a baseline" in failure("--check", path)
    path.write_text(whole.replace('"format_version": 1', '"format_version": 2'))
    assert "newer boxcar" in failure("--check", path)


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

        @pytest.mark.latency
        def test_generous(boxcar_latency):
            assert boxcar_latency.check("saved.json", max_p99_ms=60000)["ladder"]

        @pytest.mark.latency
        def test_impossible(boxcar_latency):
            boxcar_latency.check(max_p50_ms=1e-6)
    """)
    pytester.runpytest_subprocess().assert_outcomes(skipped=2)
    chosen = pytester.runpytest_subprocess(
        "-m", "latency", f"--boxcar-url={server.url}", "--boxcar-save-baselines"
    )
    chosen.assert_outcomes(passed=1, failed=1)
    assert Baseline.read(pytester.path / "saved.json").rounds.keys() == TYPICAL.keys()
