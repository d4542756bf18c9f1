"""The guard's verdicts, on made-up runs."""

import json
from dataclasses import replace

import numpy as np
import pytest

from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.comparison import Ratio, parse_side
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.guard import Guard
from boxcar.measure.probe.layers import BLANK_MODEL, ECHO, ENSEMBLE, JPEG_DECODE, LIVE
from boxcar.measure.probe.run import Report
from boxcar.measure.probe.series import Series

from tests.support.project import ROOT

NO_VERDICT = "too noisy to tell"


def report(seed=0, work=10, wait=0, busy=False, machine=1, remote=False, background=0):
    """A detector that computes for `work` ms and waits for `wait`.

    On a busy machine every request waits for a core, and costs more CPU time. `background` is the
    share of a core that the server spends on other things.
    """
    random, made = np.random.default_rng(seed), []
    cpu_ms = {ECHO: 0.03, LIVE: 0.05, BLANK_MODEL: 0.2, ENSEMBLE: work, JPEG_DECODE: 3}
    for name, ms in cpu_ms.items():
        is_served = name in (BLANK_MODEL, ENSEMBLE)
        cpu = machine * ms * random.lognormal(0, 0.05, 20)
        if busy and is_served:
            cpu = cpu * random.uniform(1, 1.5, 20) + 0.6
        latency = cpu[:, None] * random.uniform(1, 10 if busy else 1.1, (20, 5))
        latency += wait * (name == ENSEMBLE)
        server = cpu * is_served + background * latency.mean(axis=1)
        series = Series(name, print, name if is_served else None, blocks=(latency / 1e3).tolist())
        series.client_cpu_ms, series.server_cpu_ms = list(cpu), [] if remote else list(server)
        made.append(series)
    return Report("", {}, Condition(), made[:-1], made[-1:], idle_cores=background)


QUIET = Baseline.of(report(100))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("run", "outcome"),
    [
        ({}, "ok"),
        ({"busy": True}, "ok"),
        ({"busy": True, "machine": 3}, "ok"),
        ({"busy": True, "work": 40}, "regression"),
        ({"busy": True, "work": 40, "machine": 0.5}, "regression"),
        ({"wait": 30}, "regression"),
        ({"remote": True, "work": 40}, "regression"),
        ({"remote": True, "work": 40, "busy": True}, NO_VERDICT),
        ({"busy": True, "background": 0.8}, NO_VERDICT),
    ],
)
def test_the_outcome(run, outcome, seed):
    judged = Guard(QUIET).judge(report(seed, **run))
    assert (judged.outcome, bool(judged.failures)) == (outcome, outcome == "regression")
    assert bool(Guard(QUIET, strict=True).judge(report(seed, **run)).failures) == (outcome != "ok")


def test_a_finding_keeps_its_stored_key():
    findings = Guard(QUIET).judge(report()).to_dict()["check"]["findings"]
    assert [each["rung"] for each in findings] == [BLANK_MODEL, ENSEMBLE]


def test_cpu_time_does_not_clear_a_model_that_mostly_waits():
    on_a_gpu = Baseline.of(report(100, work=2, wait=10))
    assert Guard(on_a_gpu).judge(report(work=1, wait=40, busy=True)).outcome == NO_VERDICT


@pytest.mark.parametrize(
    ("baseline", "said"),
    [
        (replace(QUIET, cpu_rounds={}), "has no CPU times"),
        (replace(QUIET, machine={"cores": 999}), "from 999 cores"),
    ],
)
def test_a_baseline_without_usable_cpu_times_is_judged_by_latency(baseline, said):
    assert Guard(baseline).judge(report()).outcome == "ok"
    assert Guard(baseline).judge(report(work=40)).outcome == "regression"
    judged = Guard(baseline).judge(report(work=40, busy=True))
    assert judged.outcome == NO_VERDICT and said in judged.report.notes[0]


def test_other_traffic_is_not_blamed_on_the_model(tmp_path):
    shared = report(work=40, busy=True)
    shared.model_layer.foreign = 50
    assert Guard(QUIET).judge(shared).outcome == NO_VERDICT
    assert "other traffic" in Guard(save_to=tmp_path / "b.json").judge(shared).failures[0]


def test_a_layer_that_was_not_measured_fails_a_strict_check():
    more = replace(QUIET, rounds=QUIET.rounds | {"gone step": QUIET.rounds[ENSEMBLE]})
    assert not Guard(more).judge(report()).failures
    assert "no verdict on gone step" in Guard(more, strict=True).judge(report()).failures[0]


def test_a_busy_run_does_not_replace_a_good_baseline(tmp_path):
    saving = Guard(save_to=tmp_path / "b.json")
    assert not saving.judge(report()).failures
    good = Baseline.read(saving.save_to)
    assert good.cpu_rounds.keys() == {BLANK_MODEL, ENSEMBLE, JPEG_DECODE}
    assert "the machine was busy" in saving.judge(report(busy=True)).failures[0]
    assert Baseline.read(saving.save_to) == good


def test_a_server_that_works_for_others_spoils_a_baseline(tmp_path):
    judged = Guard(save_to=tmp_path / "b.json").judge(report(background=0.5))
    assert "other traffic" in judged.failures[0]


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/promises/stored/*/baseline.json")))
def test_a_released_baseline_opens_whole_and_passes_an_unchanged_run(path):
    stored, baseline = json.loads(path.read_text()), Baseline.read(path)
    assert (baseline.rounds, baseline.machine) == (stored["rounds_ms"], stored["machine"])
    same = [
        Series(name, print, blocks=[[np.median(rounds) / 1e3]] * 40, server_cpu_ms=[50] * 40)
        for name, rounds in baseline.rounds.items()
    ]
    assert Guard(baseline).judge(Report("", {}, baseline.condition, same)).outcome == "ok"


def test_a_steady_load_spoils_a_baseline_too(tmp_path):
    slowed = report()
    for series in slowed.layers + slowed.controls:
        series.blocks = np.multiply(series.blocks, 2).tolist()
    assert "busy" in Guard(save_to=tmp_path / "b.json").judge(slowed).failures[0]


@pytest.mark.parametrize("factor", [0.5, 1, 3])
def test_a_ratios_interval_holds_the_truth_on_a_drifting_machine(factor):
    random, held = np.random.default_rng(0), 0
    for _ in range(100):
        first, second = random.lognormal(0, 1, 20) * random.lognormal(0, 0.1, (2, 20))
        found = Ratio.of(first, factor * second)
        assert found.high / found.low < 1.5
        held += found.low <= factor <= found.high
    assert held >= 95


@pytest.mark.parametrize(
    ("text", "side"),
    [
        ("detect.staged", (None, "detect.staged", "")),
        ("old:8000", ("old:8000", None, "")),
        ("https://old/triton", ("https://old/triton", None, "")),
        ("http://old:8000/v2/models/mine/infer", ("http://old:8000", "mine", "")),
        ("mine/versions/2", (None, "mine", "2")),
    ],
)
def test_what_a_side_names(text, side):
    assert parse_side(text) == side
