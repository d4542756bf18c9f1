"""The rungs: each adds one layer to the one before."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np

from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.wire import RawTensor
from boxcar.core.contract import BLANK_ENSEMBLE
from boxcar.measure.probe.callers import Callers
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.models import Model
from boxcar.measure.probe.series import Series
from boxcar.measure.probe.steps import steps_of

ECHO, LIVE, BLANK_RUNG, CHAIN = "socket echo", "health route", "blank model", "blank ensemble"
INGRESS, CPU_WORK = "ingress", "local JPEG decode"
ENSEMBLE, WHOLE_MODEL = "detector ensemble", "whole model"
MODEL_RUNGS = (ENSEMBLE, WHOLE_MODEL)
STEP_SUFFIX = " step"


class BlankModel:
    """The model that the blank rungs call. It may be any that takes one BYTES tensor."""

    def __init__(self, model: Model) -> None:
        self.model, self.name = model, model.name

    def tensors(self, payload: int) -> list[RawTensor]:
        (text,) = self.model.inputs
        return [RawTensor.of_bytes(text.name, b"x" * payload, len(text.dims))]

    def series(self, callers: Callers, condition: Condition, title: str = BLANK_RUNG) -> Series:
        call = callers.infer(condition, self.model, self.tensors(condition.payload))
        return Series(title, call, self.name, condition.gap_ms)


def blank_rungs(
    address: Address, callers: Callers, condition: Condition, blank: BlankModel | None
) -> list[Series]:
    rungs = [
        Series(ECHO, callers.echo(condition), gap_ms=condition.gap_ms),
        Series(LIVE, callers.live(condition), gap_ms=condition.gap_ms),
    ]
    if blank:
        rungs.append(blank.series(callers, condition))
        if (chain := Model.find(address, BLANK_ENSEMBLE)) and chain.takes_text:
            rungs.append(BlankModel(chain).series(callers, condition, CHAIN))
    return rungs


def model_rung(
    callers: Callers, condition: Condition, model: Model, tensors: list[RawTensor]
) -> Series:
    title = ENSEMBLE if model.is_detector else WHOLE_MODEL
    # JSON has the image in base64. Another model might answer that quickly, having read nothing.
    call = callers.infer(condition if model.is_boxcars else _binary(condition), model, tensors)
    return Series(title, call, model.name, condition.gap_ms)


def step_rungs(
    address: Address, callers: Callers, condition: Condition, model: Model, tensors: list[RawTensor]
) -> Iterator[Series]:
    """Each step of an ensemble, called by itself."""
    with closing(wire.HttpConnection(address)) as line:
        for step in steps_of(address, line, model, tensors):
            call = callers.infer(_binary(condition), step.model, step.tensors)
            yield Series(step.title + STEP_SUFFIX, call, step.model.name, condition.gap_ms)


def cpu_control() -> Series:
    """A control that slows with the CPU, as a detector does and a socket does not."""
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    encoded = cv2.imencode(".jpg", noise)[1]
    return Series(CPU_WORK, lambda: cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _binary(condition: Condition) -> Condition:
    """Pixels as JSON would measure the JSON."""
    return replace(condition, protocol=condition.protocol.replace("json", "binary"))
