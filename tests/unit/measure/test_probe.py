"""The probe's statistics and sampling."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import psutil
import pytest
from benchmarks.fixtures.traffic import wait_for

from boxcar import RequestError
from boxcar.measure.probe.conditions import parse_values
from boxcar.measure.probe.cpu import ServerCpu, _workers_like
from boxcar.measure.probe.layers import BLANK_CHAIN, BLANK_MODEL, ECHO
from boxcar.measure.probe.noise import is_noisy
from boxcar.measure.probe.regression import compare, overall
from boxcar.measure.probe.series import Sampler, Series

from tests.support.probe_rounds import rounds


@pytest.mark.parametrize("seed", range(20))
def test_regression_statistics(seed):
    baseline = rounds(100 + seed)
    assert overall(compare(baseline, rounds(seed, machine=5))) == "ok"
    findings = compare(baseline, rounds(seed, machine=0.3, **{BLANK_MODEL: 0.5}))
    assert [(each.layer, each.outcome) for each in findings] == [
        (BLANK_MODEL, "regression"),
        (BLANK_CHAIN, "ok"),
    ]
    assert findings[0].low < findings[0].slowdown == pytest.approx(3.5, rel=0.15)
    assert overall(compare(baseline, rounds(seed, noise=3, count=8))) == "too noisy to tell"


@pytest.mark.parametrize(("held_up", "noisy"), [(0, False), (8, False), (16, True), (40, True)])
def test_rounds_that_waited_for_a_core_make_a_run_noisy(held_up, noisy):
    blocks = [[0.0002] * 22 + [0.003 if n < held_up else 0.0003] * 3 for n in range(40)]
    assert is_noisy([Series(BLANK_MODEL, print, blocks=blocks)]) == noisy


def test_one_control_moving_is_no_regression():
    assert overall(compare(rounds(0), rounds(1, **{ECHO: -0.025}))) == "ok"


def test_a_fixed_rate_shows_a_stall_in_every_request_that_it_delayed():
    stalls, server = iter([0.2]), threading.Lock()

    def call():
        with server:
            time.sleep(next(stalls, 0))

    series = Series("stalling", call)
    Sampler(None).at_fixed_rate(series, rate=100, seconds=0.4)
    assert sum(sample > 0.1 for sample in series.samples) >= 9


def test_failures_are_not_samples():
    calls = iter(range(100))

    def call():
        if next(calls) % 2:
            raise RequestError("no")

    series = Series("flaky", call)
    Sampler(None).take(series, 10, 60)
    assert (len(series.samples), series.failed) == (10, 9)


def test_a_process_counts_while_it_works_and_keeps_its_time_when_it_ends():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            cpu = ServerCpu([process.pid])
            while not cpu.idle_cores():
                assert process.poll() is None
        finally:
            process.kill()
    assert cpu.seconds() > 0 == cpu.idle_cores()


def test_workers_are_the_living_siblings_with_the_same_command_line():
    with ExitStack() as stack:
        started = []
        for seconds in ("600", "600", "601", "600"):
            process = stack.enter_context(subprocess.Popen(["sleep", seconds]))
            stack.callback(process.kill)
            started.append(psutil.Process(process.pid))
        wait_for(lambda: all(each.cmdline()[:1] == ["sleep"] for each in started))
        started[-1].kill()
        wait_for(lambda: started[-1].status() == psutil.STATUS_ZOMBIE)
        assert set(_workers_like(started[0])) == set(started[:2])


def test_flag_values():
    assert parse_values("payload", "16, 100kB,1.5 MiB") == [16, 100_000, 1_572_864]


def test_a_series_with_no_model_has_no_other_traffic():
    assert not Series("echo", print, started=1e6).had_other_traffic
