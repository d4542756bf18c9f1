"""What a server is serving, and each model's counts and times since it was loaded."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from boxcar.client import control
from boxcar.client.address import Address
from boxcar.client.canary import send_canary
from boxcar.client.description import Description
from boxcar.client.statistics import totals_by_version
from boxcar.core.contract import (
    BLANK,
    BLANK_ENSEMBLE,
    PRECISION,
    RUNS_ON,
    STATUS_PATH,
    is_step,
    step_name,
    without_staged,
)
from boxcar.core.errors import BoxcarError, OverloadedError, UnavailableError

State = Literal["loading", "serving", "failed"]


@dataclass(frozen=True)
class ModelStatus:
    """One row of `boxcar status`."""

    name: str
    version: int
    is_detector: bool
    succeeded: int
    failed: int
    mean_batch: float
    queue_ms: float
    compute_ms: float
    precision: str | None = None
    runs_on: str | None = None
    waiting: int | None = None
    """How many requests wait in the ingress just now."""
    recent: dict[str, float] | None = None
    """The count of the last minute's requests, and the percentiles of their times."""


def supervised_status(address: Address) -> dict[str, Any] | None:
    """What `boxcar serve` says of Triton and of each model. None from any other server."""
    try:
        status = control.call(address, STATUS_PATH)
    except UnavailableError:
        raise
    except BoxcarError:
        return None
    return status if isinstance(status, dict) and {"triton", "models"} <= status.keys() else None


def with_ingress(address: Address, models: list[ModelStatus]) -> list[ModelStatus]:
    """Adds what only the ingress knows, if the server has one."""
    known = (supervised_status(address) or {}).get("models", {})
    return [
        replace(each, **{key: known.get(each.name, {}).get(key) for key in ("waiting", "recent")})
        for each in models
    ]


def server_status(address: Address) -> list[ModelStatus]:
    totals = totals_by_version(address)
    names = {name for name, _ in totals}
    return [
        ModelStatus(
            name,
            int(version),
            step_name(name, "detector") in names,
            model.succeeded,
            model.failed,
            round(model.mean_batch, 2),
            round(model.mean_ms(model.queue), 3),
            round(model.mean_ms(model.input + model.compute + model.output), 3),
        )
        for (name, version), model in sorted(totals.items())
    ]


def with_engine(address: Address, model: ModelStatus) -> ModelStatus:
    """Adds the library and precision that run a detector, if the server reports them."""
    if not model.is_detector:
        return model
    parameters = control.call(address, f"/v2/models/{model.name}/config").get("parameters", {})
    precision, runs_on = (
        parameters.get(key, {}).get("string_value") for key in (PRECISION, RUNS_ON)
    )
    return replace(model, precision=precision, runs_on=runs_on)


def described_detectors(address: Address) -> dict[str, Description]:
    """The detectors, and users' own models that have a detector's tensors."""
    described = {}
    names = {model.name for model in server_status(address)} - {BLANK, BLANK_ENSEMBLE}
    for name in sorted(each for each in names if not (is_step(each) or each.startswith("_"))):
        try:
            config = control.call(address, f"/v2/models/{quote(name, safe='')}/config")
            described[name] = Description.of_config(config)
        except UnavailableError:
            raise
        except (BoxcarError, LookupError, TypeError, ValueError):
            continue  # it was unloaded just now, or is another kind of model
    return described


def check_health(address: Address, models: list[ModelStatus], timeout: float) -> None:
    """Raises unless an image passes through every live detector. A full queue is no fault."""
    for name in without_staged([model.name for model in models if model.is_detector]):
        with suppress(OverloadedError):
            send_canary(address, name, timeout)


class Notice(NamedTuple):
    """A model's entry in the status route: its newest version, and whether that has loaded."""

    version: int
    fingerprint: str | None
    """None where the version's manifest cannot be read."""
    state: State
    reason: str | None = None
