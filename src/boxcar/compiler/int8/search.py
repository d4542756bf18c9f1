"""Quantising as much of a graph as leaves its detections nearly as they were."""

from __future__ import annotations

import logging
import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from boxcar.compiler.int8.linear_layers import is_transformer, prepare_linear_layers
from boxcar.compiler.int8.placement import Placement
from boxcar.compiler.passes.base import Pass
from boxcar.compiler.passes.lazy_boxes import LazyBoxes
from boxcar.compiler.pipeline import edited
from boxcar.compiler.verify import FP16, tolerance_for
from boxcar.core.agreement import ShapeLikeness, agreement
from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ModelError, one_line
from boxcar.graph.model_file import in_opset, serialised
from boxcar.graph.session import Session
from boxcar.steps.runtimes.openvino import OpenVino

log = logging.getLogger(__name__)

# With YOLOX-nano, an agreement of 0.92 costs about half a point of AP, and 0.88 two points.
TARGET_AGREEMENT = 0.925
_MAX_IN_FLOAT = 0.75
_HOLD_OUT_EVERY = 4
_RANKING_IMAGES, _RANKING_SECONDS, _TUNING_IMAGES = 8, 120, 48
_SEARCH_STEPS = 24
_PER_CHANNEL_OPSET = 13


class Quantised(NamedTuple):
    """A quantised graph, with the figures that the build reports."""

    model: ir.Model
    int8_layers: int
    layers: int
    held_out: int
    agreement: float | None
    """The agreement with float on the held-out images. None if nothing is found in them."""


def quantise(
    model: ir.Model,
    images: Sequence[Array],
    confidence: float,
    for_gpu: bool,
    full_range: bool,
    shapes: ShapeLikeness | None = None,
    lazy: LazyBoxes | None = None,
    edits: Sequence[Pass] = (),
) -> Quantised:
    """Quantises the graph with these edits, and compares it with the graph without them.

    Layers that `lazy` would replace stay in float, as that is faster.
    """
    faster = _prepared(edited(model, edits) or model)
    held_out = images[::_HOLD_OUT_EVERY]
    calibrating = [image for index, image in enumerate(images) if index % _HOLD_OUT_EVERY]
    log.info("Calibrating on %d images, and holding out %d.", len(calibrating), len(held_out))
    in_float = set(lazy.replaced(faster.graph) if lazy else ())
    if is_transformer(faster.graph):
        linear = prepare_linear_layers(faster, calibrating, for_gpu)
        in_float |= set(faster.graph) - linear
    placement = Placement(faster, calibrating, for_gpu, full_range, in_float)

    def as_served(graph: ir.Model, inputs: Sequence[Array]) -> list[Candidates]:
        if for_gpu:
            return _simulated(graph, inputs)
        try:
            run = OpenVino(serialised(graph), usable_cores())
            return [run.candidates(pixels) for pixels in inputs]
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot run it in INT8 ({one_line(error)}).") from error

    def comparer(inputs: Sequence[Array]) -> Callable[[Sequence[int]], float | None]:
        expected = _simulated(model, inputs)
        return lambda sites: agreement(
            zip(as_served(placement.graph(sites), inputs), expected, strict=True),
            confidence,
            shapes,
        )

    tuning = calibrating[:_TUNING_IMAGES]
    sites: Sequence[int] = placement.sites
    on_tuning = comparer(tuning)
    first = on_tuning(sites)
    if first is not None and first < TARGET_AGREEMENT:
        log.info("All in INT8, it agrees %.0f %%. Finding the sensitive layers.", first * 100)
        ranked = _most_harmful_first(placement, model, tuning, confidence, shapes)
        sites = _without_the_harmful(ranked, on_tuning)
    return Quantised(
        model=placement.graph(sites),
        int8_layers=len(placement.layers(sites)),
        layers=len(placement.layers(placement.sites)),
        held_out=len(held_out),
        agreement=comparer(held_out)(sites),
    )


def _without_the_harmful(
    ranked: list[int], agreement_with: Callable[[Sequence[int]], float | None]
) -> list[int]:
    """Drops as few of the first sites as it takes to reach the target. It searches by bisection."""
    most = max(1, math.floor(len(ranked) * _MAX_IN_FLOAT))
    counts = sorted({round(count) for count in np.geomspace(1, most, _SEARCH_STEPS)})

    def is_enough(count: int) -> bool:
        return (agreement_with(ranked[count:]) or 0) >= TARGET_AGREEMENT

    fewest = counts[bisect_left(counts, True, hi=len(counts) - 1, key=is_enough)]
    return ranked[fewest:]


def _most_harmful_first(
    placement: Placement,
    model: ir.Model,
    images: Sequence[Array],
    confidence: float,
    shapes: ShapeLikeness | None,
) -> list[int]:
    """Ranks the sites by trying each alone.

    For a slow model it uses fewer images, and then tries neighbouring sites together.
    """
    started = time.monotonic()
    expected = _simulated(model, images)
    runs = _RANKING_SECONDS * len(images) / (time.monotonic() - started) / 2
    found = [int((each.rows[:, 4] >= confidence).sum()) for each in expected]
    count = int(np.clip(runs / len(placement.sites), 2, _RANKING_IMAGES))
    busiest = np.argsort(found, kind="stable")[-count:]
    inputs, expected = [images[i] for i in busiest], [expected[i] for i in busiest]
    step = math.ceil(len(placement.sites) / max(16, runs / count))

    def agreement_with(group: range) -> float:
        graph = placement.graph(group, placement.layers_reading(group))
        pairs = zip(_simulated(graph, inputs), expected, strict=True)
        return agreement(pairs, confidence, shapes) or 0

    groups = [placement.sites[start : start + step] for start in placement.sites[::step]]
    return [site for group in sorted(groups, key=agreement_with) for site in group]


def _simulated(model: ir.Model, images: Sequence[Array]) -> list[Candidates]:
    session = Session(model)
    return [session.candidates(pixels)[0] for pixels in images]


def _prepared(model: ir.Model) -> ir.Model:
    if tolerance_for(model) is FP16:
        raise ModelError("it is in FP16. Export it in FP32 for --precision int8.")
    if any(node.op_type == "DequantizeLinear" for node in model.graph):
        raise ModelError("it is quantised already. Leave out --precision int8.")
    prepared = in_opset(model, _PER_CHANNEL_OPSET).clone()
    for index, node in enumerate(prepared.graph):
        node.name = f"{index}/{node.name}"  # exporters leave names empty, or repeat them
    return prepared
