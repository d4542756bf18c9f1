"""The `boxcar_latency` fixture and the `latency` marker, for users' own test suites."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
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
    group.addoption("--boxcar-strict", action="store_true", help="Fail if there is no verdict.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "latency: times a real Triton; runs only with -m latency")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if "latency" in config.getoption("markexpr"):
        return
    for item in items:
        uses_fixture = "boxcar_latency" in getattr(item, "fixturenames", ())
        if uses_fixture and item.get_closest_marker("latency"):
            item.add_marker(pytest.mark.skip(reason="timed, so it runs only with -m latency"))


class LatencyChecker:
    """What the `boxcar_latency` fixture gives a test. It probes one server."""

    def __init__(self, endpoints: Endpoints, saving: bool, strict: bool) -> None:
        self._endpoints = endpoints
        self._saving = saving
        self._strict = strict

    def check(
        self,
        baseline: str | PathLike[str] | None = None,
        *,
        model: str | None = None,
        image: str | PathLike[str] | None = None,
        inputs: Mapping[str, str | PathLike[str]] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        seconds: float = 5,
        tolerance: float | None = None,
        strict: bool = False,
        max_p50_ms: float | None = None,
        max_p99_ms: float | None = None,
    ) -> dict[str, Any]:
        """Fails on a regression or a broken budget, and skips if it is too noisy to tell.

        With `strict`, that fails too. The arguments are `boxcar probe`'s flags. Returns the report
        that `--json` prints.
        """
        from boxcar.core.local_paths import local_path
        from boxcar.measure.probe.baseline import Baseline
        from boxcar.measure.probe.feeding import Feed
        from boxcar.measure.probe.guard import Guard
        from boxcar.measure.probe.regression import TOLERANCE
        from boxcar.measure.probe.run import ProbePlan

        __tracebackhide__ = True
        path = local_path(baseline, "The baseline") if baseline else None
        guard = Guard(
            baseline=Baseline.read(path) if path and not self._saving else None,
            save_to=path if self._saving else None,
            tolerance=tolerance or TOLERANCE,
            strict=strict or self._strict,
            max_p50_ms=max_p50_ms,
            max_p99_ms=max_p99_ms,
        )
        feed = Feed(
            Path(image).read_bytes() if image else None,
            {name: Path(file).read_bytes() for name, file in (inputs or {}).items()},
            {name: tuple(shape) for name, shape in (shapes or {}).items()},
        )
        judged = guard.run(
            self._endpoints, ProbePlan(model, feed, layers_only=True, seconds=seconds)
        )
        if judged.failures:
            pytest.fail("\n".join([*judged.failures, *judged.report.notes]))
        if judged.outcome == "too noisy to tell":
            pytest.skip("; ".join([*map(str, judged.findings), *judged.report.notes]))
        return judged.to_dict()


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
        saving, strict = map(pytestconfig.getoption, ("--boxcar-save-baselines", "--boxcar-strict"))
        yield LatencyChecker(endpoints, saving, strict)
