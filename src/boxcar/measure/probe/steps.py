"""An ensemble's steps, each with the tensors that the steps before it give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.wire import RawTensor
from boxcar.core.contract import DETECTOR_TIMES, PREPROCESS_TIMES, STAGED_SUFFIX
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.measure.probe.callers import binary_request
from boxcar.measure.probe.models import Model

_TIMES = (PREPROCESS_TIMES, DETECTOR_TIMES)  # sent again, they would count as ever longer waits


@dataclass(frozen=True)
class Step:
    """One step of an ensemble, with the tensors to send it."""

    title: str
    model: Model
    tensors: list[RawTensor]


def steps_of(
    address: Address, connection: wire.HttpConnection, ensemble: Model, inputs: list[RawTensor]
) -> Iterator[Step]:
    """Runs each step once. The steps of an ensemble within this one follow that one."""
    known, seen = {tensor.name: tensor for tensor in inputs}, Counter[str]()
    for step in _in_running_order(ensemble.steps):
        version = int(step.get("model_version", -1))
        model = Model.require(address, step["model_name"], str(version) if version > 0 else "")
        sources = step["input_map"]
        fed = [
            _reshaped(replace(known[sources[spec.name]], name=spec.name), len(spec.dims))
            for spec in model.inputs
            if sources.get(spec.name) in known
            and (spec.name not in _TIMES or spec in model.required_inputs)
        ]
        try:
            reply = connection.send(binary_request(address, model, fed)).checked()
        except BoxcarError as error:
            raise ServerError(f"{model.name} cannot be called by itself: {error}") from error
        outputs = wire.output_tensors(reply)
        known |= {to: outputs[name] for name, to in step["output_map"].items() if name in outputs}

        title = model.name.removeprefix(f"{ensemble.name.removesuffix(STAGED_SUFFIX)}_")
        seen[title] += 1
        title += f" ({seen[title]})" if seen[title] > 1 else ""
        yield Step(title, model, fed)
        for inner in steps_of(address, connection, model, fed):
            yield replace(inner, title=f"{title}/{inner.title}")


def _in_running_order(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A config may list them in any order. Triton has already refused any cycle."""
    waiting = list(steps)
    while waiting:
        missing = {name for step in waiting for name in step["output_map"].values()}
        ready = next(step for step in waiting if missing.isdisjoint(step["input_map"].values()))
        waiting.remove(ready)
        yield ready


def _reshaped(tensor: RawTensor, rank: int) -> RawTensor:
    """Adds or drops a batch axis of 1, as Triton does where only one of two models batches."""
    if len(tensor.shape) < rank:
        return replace(tensor, shape=[1, *tensor.shape])
    return replace(tensor, shape=tensor.shape[len(tensor.shape) - rank :])
