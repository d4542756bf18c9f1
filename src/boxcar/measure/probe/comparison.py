"""Two models, on one server or on two, timed in turns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np

from boxcar.client.address import Endpoints
from boxcar.core.errors import UsageError, quoted
from boxcar.measure.machine import describe_machine
from boxcar.measure.probe.bootstrap import CONFIDENCE, interval, resampled
from boxcar.measure.probe.callers import Callers
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.cpu import UNREADABLE, ServerCpu
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.layers import model_layer
from boxcar.measure.probe.models import Model
from boxcar.measure.probe.noise import is_noisy
from boxcar.measure.probe.run import about_server, feeding_notes, triton_behind, warnings_about
from boxcar.measure.probe.series import BLOCK, ROUNDS, Sampler, Series, rounds_within

FORMAT_VERSION = 1
_SIDE = re.compile(
    r"(?:(?P<url>.+)/v2/models/)?(?P<name>[^/:]+)(?:/versions/(?P<version>\d+))?(?:/infer)?/?"
)


@dataclass(frozen=True)
class Side:
    """One of the two models that are compared, with its server."""

    endpoints: Endpoints
    model: str
    version: str = ""

    def __str__(self) -> str:
        version = f" version {self.version}" if self.version else ""
        return f"{self.model}{version} at {self.endpoints.http}"


def parse_side(text: str) -> tuple[str | None, str | None, str]:
    """The URL, the model and the version that a value of `--compare` names."""
    if match := _SIDE.fullmatch(text):
        return match["url"], unquote(match["name"]), match["version"] or ""
    if ":" not in text:
        raise UsageError(
            "--compare takes a model's name, a server's URL or URL/v2/models/NAME; "
            f"not {quoted(text)}."
        )
    return text, None, ""


@dataclass(frozen=True)
class Ratio:
    """The second's figure over the first's: the median of the rounds' ratios, and its interval."""

    ratio: float
    low: float
    high: float

    @classmethod
    def of(cls, first: Sequence[float], second: Sequence[float]) -> Ratio:
        ratios = np.divide(second, first)
        estimates = resampled(ratios, 50, np.random.default_rng(0))
        return cls(float(np.median(ratios)), *interval(estimates))

    def __str__(self) -> str:
        return f"{self.ratio:.2f} ({CONFIDENCE:.0%} interval {self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Comparison:
    """The samples of both sides, from which their ratios are computed."""

    condition: Condition
    first: Series
    second: Series
    notes: list[str]

    @property
    def latency(self) -> Ratio:
        first, second = ([float(np.median(b)) for b in s.blocks] for s in (self.first, self.second))
        return Ratio.of(first, second)

    @property
    def cpu(self) -> Ratio | None:
        first, second = self.first.server_cpu_ms, self.second.server_cpu_ms
        return Ratio.of(first, second) if first and second else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "machine": describe_machine(),
            "condition": asdict(self.condition),
            "first": self.first.to_dict(),
            "second": self.second.to_dict(),
            "confidence": CONFIDENCE,
            "latency": asdict(self.latency),
            "cpu_time": self.cpu and asdict(self.cpu),
            "notes": self.notes,
        }


def compare_sides(
    sides: Sequence[Side], feed: Feed, condition: Condition, seconds: float
) -> Comparison:
    """Calls each side at its public address, so a boxcar server's latency includes its ingress."""
    abouts = [about_server(side.endpoints.http) for side in sides]
    models = [Model.require(side.endpoints.http, side.model, side.version) for side in sides]
    feed.check_names(*models)
    turns: list[tuple[Sampler, Series]] = []
    notes: list[str] = []
    with ExitStack() as stack:
        for side, about, model in zip(sides, abouts, models, strict=True):
            tensors, made_up = feed.tensors(model)
            notes += feeding_notes(model, made_up)
            series = model_layer(Callers(side.endpoints, stack), condition, model, tensors)
            series.name = str(side)
            triton = triton_behind(side.endpoints, about)
            public = side.endpoints.http
            sampler = Sampler(public, ServerCpu.find(triton.http, public) if triton else None)
            sampler.warm(series)
            turns.append((sampler, series))
        for number in rounds_within(seconds):
            # The order alternates, as whichever goes second finds the cores awake.
            for sampler, series in reversed(turns) if number % 2 else turns:
                sampler.take(series, BLOCK, seconds / ROUNDS / len(turns))
    both = [series for _, series in turns]
    first, second = both
    if not all(series.server_cpu_ms for series in both):
        notes.append(UNREADABLE)
    if is_noisy(both):
        notes.append("The machine was busy, so the latencies' ratio may differ on a quiet one.")
    return Comparison(condition, first, second, [*dict.fromkeys(notes), *warnings_about(both)])
