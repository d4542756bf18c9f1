"""Whether a rung has become slower, judged so that a noisy or different machine does not matter.

A rung is never compared by its milliseconds, but by its ratio to controls that took turns with it.
It has regressed only if it is surely slower against every one of them. On a busy machine the
ratios mean nothing, because a rung waits for a core once for each process that it passes through.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from boxcar.core.errors import FileError, UsageError
from boxcar.core.files import write_atomically
from boxcar.core.text_file import read_text
from boxcar.measure.machine import describe_machine
from boxcar.measure.probe.conditions import CONNECTIONS, PROTOCOLS, Condition
from boxcar.measure.probe.ladder import BLANK_RUNG, CHAIN, CPU_WORK, ECHO, ENSEMBLE, INGRESS, LIVE
from boxcar.measure.probe.run import Report

FORMAT_VERSION = 1
TOLERANCE = 1.75
_CONFIDENCE = 0.99
_RESAMPLES = 2000
_BLANK_RUNGS = (BLANK_RUNG, CHAIN, INGRESS)
_MIN_ROUNDS = 5
_QUIET_PERCENTILE = 25  # noise only ever adds time, so the faster samples say most
# On a quiet machine a round's mean is 1.1 times that percentile, and with no core free 2 or more.
_DISTURBED_RATIO, _MAX_DISTURBED_SHARE = 1.5, 0.25

Outcome = Literal["ok", "regression", "too noisy to tell"]
Rounds = Mapping[str, Sequence[float]]
"""For each rung, its typical milliseconds in each round."""


@dataclass(frozen=True)
class Finding:
    rung: str
    outcome: Outcome
    control: str
    slowdown: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"{self.rung}: {self.outcome}; {self.slowdown:.2f} times its baseline against the "
            f"{self.control} ({_CONFIDENCE:.0%} interval {self.low:.2f} to {self.high:.2f})"
        )


@dataclass(frozen=True)
class Baseline:
    condition: Condition
    rounds: Rounds

    @classmethod
    def of(cls, report: Report) -> Baseline:
        rounds = {
            series.name: [float(np.percentile(b, _QUIET_PERCENTILE)) * 1e3 for b in series.blocks]
            for series in report.ladder + report.controls
        }
        return cls(report.condition, rounds)

    def check_scope(self, with_image: bool) -> None:
        """Raises unless this run and the baseline both have a detector, or neither has."""
        if with_image and ENSEMBLE not in self.rounds:
            raise UsageError(
                "The baseline has no detector to compare with. Save a new one with --image."
            )
        if ENSEMBLE in self.rounds and not with_image:
            raise UsageError(
                "The baseline has a detector. Pass the --image that it was saved with."
            )

    def write(self, path: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "machine": describe_machine(),
            "condition": asdict(self.condition),
            "rounds_ms": {
                name: [round(ms, 5) for ms in each] for name, each in self.rounds.items()
            },
        }
        write_atomically(path, json.dumps(stored) + "\n")

    @classmethod
    def read(cls, path: Path) -> Baseline:
        text = read_text(path)
        try:
            stored = json.loads(text)
            if stored["format_version"] > FORMAT_VERSION:
                raise FileError(
                    f"{path} is a baseline from a newer boxcar. Upgrade, or save a new one."
                )
            condition = Condition(**stored["condition"])
            rounds = {
                name: [float(ms) for ms in each] for name, each in stored["rounds_ms"].items()
            }
            table = np.array(list(rounds.values()))
            if (
                {ECHO, LIVE, BLANK_RUNG} <= rounds.keys()
                and table.size
                and (np.isfinite(table) & (table > 0)).all()
                and condition.protocol in PROTOCOLS
                and condition.connection in CONNECTIONS
                and isinstance(condition.payload, int)
                and condition.payload > 0 <= condition.gap_ms
            ):
                return cls(condition, rounds)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise FileError(f"{path} is damaged, or not a baseline. Write one with --save-baseline.")


def is_noisy(report: Report) -> bool:
    """Whether other work on either machine held up many of the rounds.

    The echo and the health route take microseconds, and vary that much on a quiet machine too.
    """
    for series in report.ladder + report.controls:
        limit = _DISTURBED_RATIO * np.percentile(series.samples, _QUIET_PERCENTILE)
        disturbed = [np.mean(block) > limit for block in series.blocks]
        if series.name not in (ECHO, LIVE) and np.mean(disturbed) > _MAX_DISTURBED_SHARE:
            return True
    return False


def compare(
    baseline: Rounds, now: Rounds, tolerance: float = TOLERANCE, noisy: bool = False
) -> list[Finding]:
    """Returns a finding for each rung that both have, except for the controls."""
    findings = []
    for rung in (name for name in baseline if name in now and name not in (ECHO, LIVE, CPU_WORK)):
        controls = (ECHO, LIVE) if rung in _BLANK_RUNGS else (BLANK_RUNG, CPU_WORK)
        intervals = {control: _slowdown(baseline, now, rung, control) for control in controls}
        control = min(intervals, key=lambda name: intervals[name][0])
        can_tell = not noisy and min(len(baseline[rung]), len(now[rung])) >= _MIN_ROUNDS
        outcome: Outcome = "too noisy to tell"
        if can_tell and all(low > tolerance for _, low, _ in intervals.values()):
            outcome = "regression"
        elif can_tell and any(high <= tolerance for _, _, high in intervals.values()):
            outcome = "ok"
        findings.append(Finding(rung, outcome, control, *intervals[control]))
    return findings


def overall(findings: Sequence[Finding]) -> Outcome:
    worst_first: tuple[Outcome, ...] = ("regression", "too noisy to tell")
    outcomes = {finding.outcome for finding in findings}
    return next((outcome for outcome in worst_first if outcome in outcomes), "ok")


def over_budget(report: Report, max_p50_ms: float | None, max_p99_ms: float | None) -> list[str]:
    target = report.target
    tail = "max" if target.supported("p99") is None else "p99"
    budgets = {name: ms for name, ms in (("p50", max_p50_ms), (tail, max_p99_ms)) if ms is not None}
    broken = [
        f"{target.name}: {name} is {target.figure(name):.3f} ms, over its budget of {ms:g} ms"
        for name, ms in budgets.items()
        if not target.figure(name) <= ms
    ]
    if budgets and target.failed:
        broken.append(f"{target.name}: {target.failed} requests failed, which no budget allows")
    return broken


def _slowdown(baseline: Rounds, now: Rounds, rung: str, control: str) -> tuple[float, float, float]:
    """The change in the median ratio, with a bootstrap interval over whole rounds."""
    random = np.random.default_rng(0)
    ratios = [np.divide(rounds[rung], rounds[control]) for rounds in (baseline, now)]
    before, after = (np.median(random.choice(r, (_RESAMPLES, len(r))), axis=1) for r in ratios)
    tail = (1 - _CONFIDENCE) / 2
    low, high = np.quantile(after / before, [tail, 1 - tail])
    return float(np.median(ratios[1]) / np.median(ratios[0])), float(low), float(high)
