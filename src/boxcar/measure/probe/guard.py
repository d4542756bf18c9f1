"""The latency check for CI, which `boxcar probe` and the pytest fixture share."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from boxcar.client.address import Endpoints
from boxcar.core.errors import UsageError
from boxcar.measure.probe import noise, regression
from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.cpu import UNREADABLE
from boxcar.measure.probe.layers import MODEL_LAYERS
from boxcar.measure.probe.regression import Finding, Outcome
from boxcar.measure.probe.run import ProbePlan, Report, choose_models, probe
from boxcar.measure.probe.verdict import verdict

_MAX_IDLE_CORES = 0.25


@dataclass(frozen=True)
class Guard:
    """The baseline and the budgets that a run must meet. The fields are `boxcar probe`'s flags.

    `run` probes a server and returns a `Judgement`. The guard itself keeps no state, so one can
    check many runs. With `save_to`, it also writes the run as a new baseline.
    """

    baseline: Baseline | None = None
    save_to: Path | None = None
    tolerance: float = regression.TOLERANCE
    strict: bool = False
    max_p50_ms: float | None = None
    max_p99_ms: float | None = None

    def fit(self, plan: ProbePlan) -> ProbePlan:
        """Returns the plan with the baseline's conditions. Raises if the plan asks for others."""
        values = dict(plan.values)
        saved_with = asdict(self.baseline.condition) if self.baseline else {}
        for key, value in saved_with.items():
            if values.setdefault(key, [value])[0] != value:
                raise UsageError(f"The baseline was saved with {key} {value}. Leave that flag out.")
        if self.baseline and (not plan.model or not plan.feed.is_empty):
            self.baseline.check_scope(with_model=not plan.feed.is_empty)
        layers_only = plan.layers_only or bool(self.baseline or self.save_to)
        return replace(plan, values=values, layers_only=layers_only)

    def run(self, endpoints: Endpoints, plan: ProbePlan) -> Judgement:
        if self.baseline:  # only the server can say whether `--model` names a blank one
            _, model = choose_models(endpoints.http, plan)
            self.baseline.check_scope(with_model=model is not None)
        return self.judge(probe(endpoints, self.fit(plan)))

    def judge(self, report: Report) -> Judgement:
        """Checks the report, and adds warnings to its notes. Saves a baseline if nothing failed."""
        now, noisy = Baseline.of(report), noise.is_noisy(report.layers + report.controls)
        judged = Judgement(report, over_budget(report, self.max_p50_ms, self.max_p99_ms))
        if self.baseline:
            self._check(self.baseline, now, noisy, judged)
        judged.failures += judged.over_budget
        if self.save_to and not judged.failures:
            if reason := _why_not_a_baseline(report, noisy):
                judged.failures.append(f"{self.save_to} was not saved: {reason}")
            else:
                now.write(self.save_to)
                if report.controls and not now.cpu_rounds:
                    report.notes.append(f"{UNREADABLE} The baseline holds only latencies.")
        return judged

    def _check(self, baseline: Baseline, now: Baseline, noisy: bool, judged: Judgement) -> None:
        report, notes = judged.report, judged.report.notes
        findings = regression.compare(baseline.rounds, now.rounds, self.tolerance, noisy)
        if not (no_cpu := _why_not_by_cpu(baseline, now, report)):
            background = noise.background_ms(report)
            by_cpu = regression.compare_cpu(baseline, now.cpu_rounds, background, self.tolerance)
            findings = regression.combine(findings, by_cpu)
        if noisy:
            caveat = "Only CPU time was judged, which does not show a new wait."
            notes.append(f"The machine was busy, so its latencies say little. {no_cpu or caveat}")
        if (then := baseline.machine.get("cpu")) not in (None, now.machine["cpu"]):
            notes.append(f"The baseline is from another CPU, {then}, where ratios may differ.")
        unmeasured = sorted(baseline.rounds.keys() - now.rounds.keys())
        notes += [f"The baseline's {r} was not measured, so it is not checked." for r in unmeasured]

        judged.findings, judged.outcome = findings, _outcome(baseline, findings)
        judged.failures += [str(each) for each in findings if each.outcome == "regression"]
        if self.strict and judged.outcome == "too noisy to tell":
            judged.failures.append(
                "The check has no verdict. Run it again, for more seconds or on a quieter machine"
            )
        elif self.strict and unmeasured:
            judged.failures.append(
                f"The check has no verdict on {', '.join(unmeasured)}. Run it as the baseline was "
                "run, or save a new one"
            )


@dataclass
class Judgement:
    """A report, with the guard's findings. Any entry in `failures` means exit code 1."""

    report: Report
    over_budget: list[str]
    outcome: Outcome | None = None
    """None where there is no baseline."""
    findings: list[Finding] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        check = {"outcome": self.outcome, "findings": [each.to_dict() for each in self.findings]}
        return self.report.to_dict() | {
            "verdict": verdict(self.report),
            "check": check if self.outcome else None,
            "over_budget": self.over_budget,
        }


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


def _outcome(baseline: Baseline, findings: list[Finding]) -> Outcome:
    """The outcome of the whole check.

    It cannot be "ok" if the baseline's model was not measured. A part that is only slightly past
    the tolerance does not count.
    """
    whole = [each for each in findings if each.layer in MODEL_LAYERS]
    outcome = regression.overall([each for each in findings if each in whole or not each.is_slight])
    missed_the_model = baseline.has_model and not whole
    return "too noisy to tell" if missed_the_model and outcome == "ok" else outcome


def _why_not_by_cpu(baseline: Baseline, now: Baseline, report: Report) -> str | None:
    if not report.controls:
        return "The blank models take too little CPU time to be judged by that."
    if not now.cpu_rounds:
        return UNREADABLE
    if not baseline.cpu_rounds:
        return "The baseline has no CPU times to judge by. Save it again, beside the server."
    if (cores := baseline.machine.get("cores")) != now.machine["cores"]:
        return (
            f"The baseline's CPU times are from {cores} cores, and a runtime's threads spend more "
            "on more cores. Save one on a machine like this."
        )
    if any(series.had_other_traffic for series in report.layers):
        return "Other traffic adds to the server's CPU time. Check a server that nobody else uses."
    return None


def _why_not_a_baseline(report: Report, noisy: bool) -> str | None:
    if report.idle_cores > _MAX_IDLE_CORES or any(s.had_other_traffic for s in report.layers):
        return "other traffic reached the server. Save it from a server that nobody else uses"
    if noisy:
        return "the machine was busy, so later checks would pass too much. Save it when it is quiet"
    if failing := [series.name for series in report.layers if series.failed]:
        return f"requests to {failing[0]} failed. Check the server's log"
    return None
