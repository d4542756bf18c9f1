"""Triton's running totals for its models."""

from __future__ import annotations

import re
from dataclasses import astuple, dataclass
from typing import Any
from urllib.parse import quote

from boxcar.client import control
from boxcar.client.address import Address
from boxcar.core.contract import STAGE_MARK
from boxcar.core.errors import ServerError

# A general parser of Prometheus's format takes ten times as long.
_SAMPLE = re.compile(
    r"^nv_inference_(pending_request_count|exec_count|request_success|request_failure)"
    r'\{(?:[^}]*,)?model="([^"]+)"([^}]*)\} (\S+)',
    re.MULTILINE,
)


@dataclass(frozen=True)
class Totals:
    """A model's counts and times. Times are in nanoseconds, summed over successful requests."""

    succeeded: int = 0
    failed: int = 0
    executions: int = 0
    items: int = 0
    total: int = 0
    queue: int = 0
    input: int = 0
    compute: int = 0
    output: int = 0

    def __add__(self, other: Totals) -> Totals:
        return Totals(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: Totals) -> Totals:
        return Totals(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def mean_ms(self, nanoseconds: int) -> float:
        return nanoseconds / 1e6 / max(1, self.succeeded)

    @property
    def mean_batch(self) -> float:
        return self.items / max(1, self.executions)


def totals_by_version(address: Address, model: str | None = None) -> dict[tuple[str, str], Totals]:
    path = f"/v2/models/{quote(model, STAGE_MARK)}/stats" if model else "/v2/models/stats"
    try:
        return {
            (entry["name"], entry["version"]): _totals(entry)
            for entry in control.call(address, path)["model_stats"]
        }
    except (KeyError, TypeError) as error:
        raise ServerError(f"{address} does not answer as Triton does. Check the URL.") from error


def totals_of(address: Address, model: str) -> Totals:
    return sum(totals_by_version(address, model).values(), Totals())


def _totals(entry: dict[str, Any]) -> Totals:
    stats = entry["inference_stats"]
    parts = ("success", "queue", "compute_input", "compute_infer", "compute_output")
    return Totals(
        stats["success"]["count"],
        stats["fail"]["count"],
        entry["execution_count"],
        entry["inference_count"],
        *(stats[part]["ns"] for part in parts),
    )


@dataclass
class Activity:
    """How many requests wait for a model, and whether it makes progress."""

    waiting: float = 0
    finished: float = 0
    """A count that grows whenever the model runs, whether or not its requests fail."""


def read_activity(metrics: Address, timeout: float = 5) -> dict[str, Activity]:
    text = control.exchange(metrics, "/metrics", timeout=timeout).decode()
    models: dict[str, Activity] = {}
    for kind, model, labels, value in _SAMPLE.findall(text):
        activity = models.setdefault(model, Activity())
        if kind == "pending_request_count":
            activity.waiting += float(value)
        elif kind != "request_failure" or "BACKEND" in labels:
            activity.finished += float(value)
    return models
