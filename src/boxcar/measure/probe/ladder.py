"""The rungs: each adds one layer to the one before."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import cv2
import numpy as np

from boxcar.client import control, wire
from boxcar.client.address import Address
from boxcar.client.wire import RawTensor
from boxcar.core.contract import (
    BLANK_ENSEMBLE,
    DETECTOR_TIMES,
    IMAGE,
    PREPROCESS_TIMES,
    STEPS,
    step_name,
)
from boxcar.core.errors import ServerError, UnavailableError
from boxcar.measure.probe.callers import Callers
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.series import Series

ECHO, LIVE, BLANK_RUNG, CHAIN = "socket echo", "health route", "blank model", "blank ensemble"
INGRESS, ENSEMBLE, CPU_WORK = "ingress", "detector ensemble", "local JPEG decode"
_TIMES = (PREPROCESS_TIMES, DETECTOR_TIMES)  # sent again, they would count as ever longer waits


def inputs_of(address: Address, model: str) -> list[dict[str, Any]] | None:
    """A model's inputs, or None if the server has no such model."""
    try:
        return list(control.call(address, f"/v2/models/{quote(model, safe='')}")["inputs"])
    except UnavailableError:
        raise
    except (ServerError, KeyError):
        return None


class BlankModel:
    """The model that the blank rungs call. It may be any that takes one BYTES tensor."""

    def __init__(self, address: Address, name: str) -> None:
        inputs = inputs_of(address, name)
        if inputs is None:
            raise ServerError(
                f"{address} has no model named {name}. Pass --model, or copy in the blank model "
                "of a built repository."
            )
        takes_text = len(inputs) == 1 and inputs[0]["datatype"] == "BYTES"
        if not takes_text or inputs[0]["name"] == IMAGE or not set(inputs[0]["shape"]) <= {-1, 1}:
            takes = ", ".join(f"{i['name']} {i['datatype']} {i['shape']}" for i in inputs)
            raise ServerError(
                f"{name} takes {takes}, but a blank model takes one BYTES tensor of any text. "
                "For a detector, pass --image FILE."
            )
        self.name = name
        self._input = inputs[0]

    def tensors(self, payload: int) -> list[RawTensor]:
        return [RawTensor.of_bytes(self._input["name"], b"x" * payload, len(self._input["shape"]))]

    def series(self, callers: Callers, condition: Condition, title: str = BLANK_RUNG) -> Series:
        call = callers.infer(condition, self.name, self.tensors(condition.payload))
        return Series(title, call, self.name, condition.gap_ms)


def blank_rungs(
    address: Address, callers: Callers, condition: Condition, blank: BlankModel
) -> list[Series]:
    rungs = [
        Series(ECHO, callers.echo(condition), gap_ms=condition.gap_ms),
        Series(LIVE, callers.live(condition), gap_ms=condition.gap_ms),
        blank.series(callers, condition),
    ]
    if inputs_of(address, BLANK_ENSEMBLE) is not None:
        rungs.append(BlankModel(address, BLANK_ENSEMBLE).series(callers, condition, CHAIN))
    return rungs


def ensemble_rung(
    address: Address, callers: Callers, condition: Condition, name: str, image: bytes
) -> Series:
    if [tensor["name"] for tensor in inputs_of(address, name) or ()] != [IMAGE]:
        raise ServerError(f"{address} has no detector named {name}. Pass its name as --model.")
    call = callers.infer(condition, name, [RawTensor.of_bytes(IMAGE, image)])
    return Series(ENSEMBLE, call, name, condition.gap_ms)


def step_rungs(
    address: Address, callers: Callers, condition: Condition, name: str, image: bytes
) -> list[Series]:
    """Each step, called by itself with the outputs of the one before."""
    tensors, rungs = dict[str, RawTensor](), []
    # Pixels as JSON would measure the JSON.
    binary = replace(condition, protocol=condition.protocol.replace("json", "binary"))
    with closing(wire.HttpConnection(address)) as line:
        for step in STEPS:
            model = step_name(name, step)
            if (inputs := inputs_of(address, model)) is None:
                break
            tensors = tensors or {IMAGE: RawTensor.of_bytes(IMAGE, image, len(inputs[0]["shape"]))}
            fed = [tensors[each["name"]] for each in inputs if each["name"] not in _TIMES]
            tensors |= wire.output_tensors(
                line.send(wire.binary_request(address, model, fed)).checked()
            )
            rungs.append(
                Series(f"{step} step", callers.infer(binary, model, fed), model, condition.gap_ms)
            )
    return rungs


def cpu_control() -> Series:
    """A control that slows with the CPU, as a detector does and a socket does not."""
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    encoded = cv2.imencode(".jpg", noise)[1]
    return Series(CPU_WORK, lambda: cv2.imdecode(encoded, cv2.IMREAD_COLOR))
