"""Whether a layer has become slower, judged so that a noisy or different machine does not matter.

A layer is never compared by its milliseconds, but by its ratio to controls that took turns with it.
There are two measures. Latency sees every kind of slowdown, but means nothing on a busy machine,
where a layer waits for a core once for each process that it passes through. The server's CPU time
holds there, but does not see a wait.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from boxcar.core.arrays import Array
from boxcar.measure.probe.baseline import QUIET_PERCENTILE, Baseline, Rounds
from boxcar.measure.probe.bootstrap import CONFIDENCE, MIN_ROUNDS, interval, resampled
from boxcar.measure.probe.layers import BLANK_CHAIN, BLANK_MODEL, ECHO, INGRESS, JPEG_DECODE, LIVE

TOLERANCE = 1.75
_BLANK_LAYERS = (BLANK_MODEL, BLANK_CHAIN, INGRESS)
# Load empties the caches, which costs any request up to this many JPEG decodes of CPU time.
_COLD_CACHES = 0.5
_MIN_CPU_SHARE = 0.5  # of its latency; a layer with less mostly waits, as for a GPU

Outcome = Literal["ok", "regression", "too noisy to tell"]


@dataclass(frozen=True)
class Finding:
    """How much slower one layer has become, by one measure, with the confidence interval."""

    layer: str
    outcome: Outcome
    control: str
    slowdown: float
    low: float
    high: float
    measure: Literal["latency", "CPU time"] = "latency"
    is_slight: bool = False
    """Whether its CPU time is past the tolerance by no more than load can add."""

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"rung": fields.pop("layer"), **fields}  # the key that the report's format has

    def __str__(self) -> str:
        return (
            f"{self.layer}: {self.outcome}; {self.slowdown:.2f} times its baseline's "
            f"{self.measure} against the {self.control} ({CONFIDENCE:.0%} interval "
            f"{self.low:.2f} to {self.high:.2f})"
        )


def compare(
    baseline: Rounds, now: Rounds, tolerance: float = TOLERANCE, noisy: bool = False
) -> list[Finding]:
    """Judges by latency. A layer has regressed only if it is slower against both controls."""
    findings = []
    floor = BLANK_MODEL if BLANK_MODEL in baseline and BLANK_MODEL in now else LIVE
    for layer in _layers(baseline, now):
        controls = (ECHO, LIVE) if layer in _BLANK_LAYERS else (floor, JPEG_DECODE)
        intervals = {control: _slowdown(baseline, now, layer, control) for control in controls}
        control = min(intervals, key=lambda name: intervals[name][0])
        can_judge = not noisy and min(len(baseline[layer]), len(now[layer])) >= MIN_ROUNDS
        outcome: Outcome = "too noisy to tell"
        if can_judge and all(low > tolerance for _, low, _ in intervals.values()):
            outcome = "regression"
        elif can_judge and any(high <= tolerance for _, _, high in intervals.values()):
            outcome = "ok"
        findings.append(Finding(layer, outcome, control, *intervals[control]))
    return findings


def compare_cpu(
    baseline: Baseline, now: Rounds, background: Mapping[str, float], tolerance: float = TOLERANCE
) -> list[Finding]:
    """Judges by the server's CPU time.

    `background` is the milliseconds that the server spends on other things during one request.
    """
    findings, stored = [], baseline.cpu_rounds
    for layer in _layers(stored, now):
        before, after = (np.divide(each[layer], each[JPEG_DECODE]) for each in (stored, now))
        usual = np.percentile(before, QUIET_PERCENTILE)
        slowdown = float(np.percentile(after, QUIET_PERCENTILE) / usual)
        low, high = _change(before, after, QUIET_PERCENTILE)
        # Load also makes a runtime's threads spin, so a tolerance under 1.5 needs a quiet machine.
        with_load = tolerance + _COLD_CACHES / usual
        by_background = background[layer] / np.median(now[JPEG_DECODE]) / usual
        is_cpu_bound = np.median(np.divide(stored[layer], baseline.rounds[layer])) >= _MIN_CPU_SHARE
        can_judge = min(len(before), len(after)) >= MIN_ROUNDS
        outcome: Outcome = "too noisy to tell"
        if can_judge and low > with_load + by_background:
            outcome = "regression"
        elif can_judge and is_cpu_bound and high <= tolerance:
            outcome = "ok"
        is_slight = bool(slowdown <= with_load)
        findings.append(
            Finding(layer, outcome, JPEG_DECODE, slowdown, low, high, "CPU time", is_slight)
        )
    return findings


def combine(by_latency: Sequence[Finding], by_cpu: Sequence[Finding]) -> list[Finding]:
    """One finding for each layer: a regression by either measure, or else a conclusive one."""
    others, findings = {finding.layer: finding for finding in by_cpu}, []
    for latency in by_latency:
        cpu = others.get(latency.layer, latency)
        decides = latency.outcome == "regression" or (
            latency.outcome == "ok" and cpu.outcome != "regression"
        )
        findings.append(latency if decides else cpu)
    return findings


def overall(findings: Sequence[Finding]) -> Outcome:
    worst_first: tuple[Outcome, ...] = ("regression", "too noisy to tell")
    outcomes = {finding.outcome for finding in findings}
    return next((outcome for outcome in worst_first if outcome in outcomes), "ok")


def _layers(baseline: Rounds, now: Rounds) -> list[str]:
    return [name for name in baseline if name in now and name not in (ECHO, LIVE, JPEG_DECODE)]


def _slowdown(
    baseline: Rounds, now: Rounds, layer: str, control: str
) -> tuple[float, float, float]:
    """The change in the median ratio, and its interval."""
    before, after = (np.divide(rounds[layer], rounds[control]) for rounds in (baseline, now))
    return float(np.median(after) / np.median(before)), *_change(before, after, 50)


def _change(before: Array, after: Array, percentile: float) -> tuple[float, float]:
    random = np.random.default_rng(0)
    old, new = (resampled(ratios, percentile, random) for ratios in (before, after))
    return interval(new / old)
