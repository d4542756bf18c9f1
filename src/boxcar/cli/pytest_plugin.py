"""The `boxcar_latency` fixture and the `latency` marker, for users' own test suites."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from boxcar.client.address import Endpoints


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("boxcar")
    group.addoption("--boxcar-url", help="The Triton to probe. Without it, a blank one is started.")
    group.addoption("--boxcar-save-baselines", action="store_true", help="Write, and do not check.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "latency: times a real Triton; runs only with -m latency")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if "latency" in config.getoption("markexpr"):
        return
    for item in items:
        if item.get_closest_marker("latency") and "boxcar_latency" in getattr(
            item, "fixturenames", ()
        ):
            item.add_marker(pytest.mark.skip(reason="timed, so it runs only with -m latency"))


class LatencyChecker:
    def __init__(self, endpoints: Endpoints, saving: bool) -> None:
        self._endpoints = endpoints
        self._saving = saving

    def check(
        self,
        baseline: str | PathLike[str] | None = None,
        *,
        model: str | None = None,
        image: str | PathLike[str] | None = None,
        tolerance: float | None = None,
        max_p50_ms: float | None = None,
        max_p99_ms: float | None = None,
    ) -> dict[str, Any]:
        """Fails on a regression or a broken budget, and skips if it is too noisy to tell.

        The arguments are `boxcar probe`'s flags. Returns the report that `--json` prints.
        """
        from boxcar.core.local_paths import local_path
        from boxcar.measure.probe import regression
        from boxcar.measure.probe.run import ProbePlan, probe

        __tracebackhide__ = True
        stored = None if self._saving or not baseline else regression.Baseline.read(Path(baseline))
        if stored:
            stored.check_scope(with_image=image is not None)
        values = {key: [value] for key, value in asdict(stored.condition).items()} if stored else {}
        content = Path(image).read_bytes() if image else None
        report = probe(self._endpoints, ProbePlan(model, content, values, ladder_only=True))
        now = regression.Baseline.of(report)
        if baseline and self._saving:
            now.write(local_path(baseline, "The baseline"))
        allowed, noisy = tolerance or regression.TOLERANCE, regression.is_noisy(report)
        findings = regression.compare(stored.rounds, now.rounds, allowed, noisy) if stored else []
        failures = [str(finding) for finding in findings if finding.outcome == "regression"]
        if failures := failures + regression.over_budget(report, max_p50_ms, max_p99_ms):
            pytest.fail("\n".join(failures))
        if regression.overall(findings) != "ok":
            pytest.skip("; ".join(map(str, findings)))
        return report.to_dict()


@pytest.fixture(scope="session")
def boxcar_url(pytestconfig: pytest.Config) -> str | None:
    """Override this to probe a server that your own fixtures start."""
    url: str | None = pytestconfig.getoption("--boxcar-url")
    return url


@pytest.fixture
def boxcar_latency(pytestconfig: pytest.Config, boxcar_url: str | None) -> Iterator[LatencyChecker]:
    """Probes a Triton: `boxcar_latency.check("baseline.json", max_p99_ms=5)`."""
    from boxcar.measure.probe.run import endpoints_of, own_server

    given = boxcar_url and nullcontext(endpoints_of(boxcar_url, None))
    with given or own_server(with_detector=False) as endpoints:
        yield LatencyChecker(endpoints, pytestconfig.getoption("--boxcar-save-baselines"))
