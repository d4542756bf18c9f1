"""The requests that the probe times. Each passes through one more layer than the one before.

A layer's name is stored in baselines and reports, so it cannot change.
"""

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

ECHO, LIVE, BLANK_MODEL, BLANK_CHAIN = (
    "socket echo",
    "health route",
    "blank model",
    "blank ensemble",
)
INGRESS, JPEG_DECODE = "ingress", "local JPEG decode"
ENSEMBLE, WHOLE_MODEL = "detector ensemble", "whole model"
MODEL_LAYERS = (ENSEMBLE, WHOLE_MODEL)
STEP_SUFFIX = " step"


class BlankModel:
    """The model that does no work, and sets the floor. Any that takes one string will do."""

    def __init__(self, model: Model) -> None:
        self.model, self.name = model, model.name

    def tensors(self, payload: int) -> list[RawTensor]:
        (text,) = self.model.inputs
        return [RawTensor.of_bytes(text.name, b"x" * payload, len(text.dims))]

    def series(self, callers: Callers, condition: Condition, title: str = BLANK_MODEL) -> Series:
        call = callers.infer(condition, self.model, self.tensors(condition.payload))
        return Series(title, call, self.name, condition.gap_ms)


def blank_layers(
    address: Address, callers: Callers, condition: Condition, blank: BlankModel | None
) -> list[Series]:
    """The layers that need no input from the user."""
    layers = [
        Series(ECHO, callers.echo(condition), gap_ms=condition.gap_ms),
        Series(LIVE, callers.live(condition), gap_ms=condition.gap_ms),
    ]
    if blank:
        layers.append(blank.series(callers, condition))
        if (chain := Model.find(address, BLANK_ENSEMBLE)) and chain.takes_text:
            layers.append(BlankModel(chain).series(callers, condition, BLANK_CHAIN))
    return layers


def model_layer(
    callers: Callers, condition: Condition, model: Model, tensors: list[RawTensor]
) -> Series:
    title = ENSEMBLE if model.is_detector else WHOLE_MODEL
    # JSON carries the image in base64, which only boxcar's detectors are known to decode.
    call = callers.infer(
        condition if model.is_built_by_boxcar else _binary(condition), model, tensors
    )
    return Series(title, call, model.name, condition.gap_ms)


def step_layers(
    address: Address, callers: Callers, condition: Condition, model: Model, tensors: list[RawTensor]
) -> Iterator[Series]:
    """Each step of an ensemble, called by itself."""
    with closing(wire.HttpConnection(address)) as connection:
        for step in steps_of(address, connection, model, tensors):
            call = callers.infer(_binary(condition), step.model, step.tensors)
            yield Series(step.title + STEP_SUFFIX, call, step.model.name, condition.gap_ms)


def cpu_control() -> Series:
    """A control that slows with the CPU, as a detector does and a socket does not."""
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    encoded = cv2.imencode(".jpg", noise)[1]
    return Series(JPEG_DECODE, lambda: cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _binary(condition: Condition) -> Condition:
    """The condition with binary tensors in place of JSON, whose parsing would swamp the rest."""
    return replace(condition, protocol=condition.protocol.replace("json", "binary"))
