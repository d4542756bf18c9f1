"""Whether a rung has become slower, judged so that a noisy or different machine does not matter.

A rung is never compared by its milliseconds, but by its ratio to controls that took turns with it.
There are two measures. Latency sees every kind of slowdown, but means nothing on a busy machine,
where a rung waits for a core once for each process that it passes through. The server's CPU time
holds there, but does not see a wait.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from boxcar.core.arrays import Array
from boxcar.measure.probe.baseline import QUIET_PERCENTILE, Baseline, Rounds
from boxcar.measure.probe.bootstrap import CONFIDENCE, MIN_ROUNDS, interval, resampled
from boxcar.measure.probe.ladder import BLANK_RUNG, CHAIN, CPU_WORK, ECHO, INGRESS, LIVE

TOLERANCE = 1.75
_BLANK_RUNGS = (BLANK_RUNG, CHAIN, INGRESS)
# Load empties the caches, which costs any request up to this many JPEG decodes of CPU time.
_COLD_CACHES = 0.5
_MIN_CPU_SHARE = 0.5  # of its latency; a rung with less mostly waits, as for a GPU

Outcome = Literal["ok", "regression", "too noisy to tell"]


@dataclass(frozen=True)
class Finding:
    rung: str
    outcome: Outcome
    control: str
    slowdown: float
    low: float
    high: float
    measure: Literal["latency", "CPU time"] = "latency"
    is_slight: bool = False
    """Whether its CPU time is past the tolerance by no more than load can add."""

    def __str__(self) -> str:
        return (
            f"{self.rung}: {self.outcome}; {self.slowdown:.2f} times its baseline's {self.measure} "
            f"against the {self.control} ({CONFIDENCE:.0%} interval {self.low:.2f} to "
            f"{self.high:.2f})"
        )


def compare(
    baseline: Rounds, now: Rounds, tolerance: float = TOLERANCE, noisy: bool = False
) -> list[Finding]:
    """Judges by latency. A rung has regressed only if it is surely slower against both controls."""
    findings = []
    floor = BLANK_RUNG if BLANK_RUNG in baseline and BLANK_RUNG in now else LIVE
    for rung in _rungs(baseline, now):
        controls = (ECHO, LIVE) if rung in _BLANK_RUNGS else (floor, CPU_WORK)
        intervals = {control: _slowdown(baseline, now, rung, control) for control in controls}
        control = min(intervals, key=lambda name: intervals[name][0])
        can_tell = not noisy and min(len(baseline[rung]), len(now[rung])) >= MIN_ROUNDS
        outcome: Outcome = "too noisy to tell"
        if can_tell and all(low > tolerance for _, low, _ in intervals.values()):
            outcome = "regression"
        elif can_tell and any(high <= tolerance for _, _, high in intervals.values()):
            outcome = "ok"
        findings.append(Finding(rung, outcome, control, *intervals[control]))
    return findings


def compare_cpu(
    baseline: Baseline, now: Rounds, background: Mapping[str, float], tolerance: float = TOLERANCE
) -> list[Finding]:
    """Judges by the server's CPU time.

    `background` is the milliseconds that the server spends on other things during one request.
    """
    findings, stored = [], baseline.cpu_rounds
    for rung in _rungs(stored, now):
        before, after = (np.divide(each[rung], each[CPU_WORK]) for each in (stored, now))
        usual = np.percentile(before, QUIET_PERCENTILE)
        slowdown = float(np.percentile(after, QUIET_PERCENTILE) / usual)
        low, high = _change(before, after, QUIET_PERCENTILE)
        with_load = tolerance + _COLD_CACHES / usual
        by_background = background[rung] / np.median(now[CPU_WORK]) / usual
        mostly_works = np.median(np.divide(stored[rung], baseline.rounds[rung])) >= _MIN_CPU_SHARE
        can_tell = min(len(before), len(after)) >= MIN_ROUNDS
        outcome: Outcome = "too noisy to tell"
        if can_tell and low > with_load + by_background:
            outcome = "regression"
        elif can_tell and mostly_works and high <= tolerance:
            outcome = "ok"
        is_slight = bool(slowdown <= with_load)
        findings.append(
            Finding(rung, outcome, CPU_WORK, slowdown, low, high, "CPU time", is_slight)
        )
    return findings


def combine(by_latency: Sequence[Finding], by_cpu: Sequence[Finding]) -> list[Finding]:
    """One finding for each rung: a regression by either measure, or else whichever can tell."""
    others, findings = {finding.rung: finding for finding in by_cpu}, []
    for latency in by_latency:
        cpu = others.get(latency.rung, latency)
        decides = latency.outcome == "regression" or (
            latency.outcome == "ok" and cpu.outcome != "regression"
        )
        findings.append(latency if decides else cpu)
    return findings


def overall(findings: Sequence[Finding]) -> Outcome:
    worst_first: tuple[Outcome, ...] = ("regression", "too noisy to tell")
    outcomes = {finding.outcome for finding in findings}
    return next((outcome for outcome in worst_first if outcome in outcomes), "ok")


def _rungs(baseline: Rounds, now: Rounds) -> list[str]:
    return [name for name in baseline if name in now and name not in (ECHO, LIVE, CPU_WORK)]


def _slowdown(baseline: Rounds, now: Rounds, rung: str, control: str) -> tuple[float, float, float]:
    """The change in the median ratio, and its interval."""
    before, after = (np.divide(rounds[rung], rounds[control]) for rounds in (baseline, now))
    return float(np.median(after) / np.median(before)), *_change(before, after, 50)


def _change(before: Array, after: Array, percentile: float) -> tuple[float, float]:
    random = np.random.default_rng(0)
    old, new = (resampled(ratios, percentile, random) for ratios in (before, after))
    return interval(new / old)
