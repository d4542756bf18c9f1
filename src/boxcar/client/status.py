"""What a server is serving, and how it has fared since each model was loaded."""

from dataclasses import dataclass, replace

from boxcar.client import control
from boxcar.client.address import Address
from boxcar.client.canary import send_canary
from boxcar.client.statistics import totals_by_version
from boxcar.core.contract import PRECISION, RUNS_ON, step_name
from boxcar.core.errors import OverloadedError


@dataclass(frozen=True)
class ModelStatus:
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
    """Adds what really runs a detector, where `boxcar serve` says so."""
    if not model.is_detector:
        return model
    parameters = control.call(address, f"/v2/models/{model.name}/config").get("parameters", {})
    precision, runs_on = (
        parameters.get(key, {}).get("string_value") for key in (PRECISION, RUNS_ON)
    )
    return replace(model, precision=precision, runs_on=runs_on)


def check_health(address: Address, models: list[ModelStatus], timeout: float) -> None:
    """Raises unless a real inference passes through every detector. A full queue is no fault."""
    for model in models:
        if model.is_detector:
            try:
                send_canary(address, model.name, timeout)
            except OverloadedError:
                continue
