"""Preparing a transformer for INT8. Only its linear layers are quantised.

One 8-bit range for a whole tensor loses most of a transformer's accuracy. So each layer's input
is changed in three ways, which its weights and a little arithmetic on its output then undo:

- The few very large channels are scaled down, as in SmoothQuant (Xiao et al., 2022).
- Each token is scaled to lie between -1 and 1.
- Each channel is shifted by a fraction of a step. Most channels are near zero at any time, and
  their rounding errors would otherwise all have the same sign, and add up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from boxcar.compiler.network import HEAVY
from boxcar.core.arrays import Array
from boxcar.core.contract import PIXELS
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import constant_of, operands_of, source_of
from boxcar.graph.session import Session
from boxcar.graph.tidy import tidy

_MIN_WIDTH = 64  # a narrower layer gives boxes or scores, and costs little
_MIN_SHARE_OF_WEIGHTS = 0.75
_IMAGES = 16
_SMOOTHING = 0.6  # at 1, all channels get the same peak; at 0, all their weights do
_MIN_PEAK = 0.1  # of the mean. A channel that the images left silent may still fire later
_STEP = 2 / 255  # between two 8-bit values, for a range of -1 to 1
_TINY = 1e-4  # avoids a division by zero
_PREFIX = "boxcar/linear"

_Product = Callable[[Array, Array], Value]
"""Appends a linear layer with these weights and this bias."""


class _Linear(NamedTuple):
    """A product with constant weights, and the sum with its bias."""

    weights: Array
    bias: Array
    result: Value


def is_transformer(graph: ir.Graph) -> bool:
    """Whether nearly all of the graph's weights are in linear layers."""
    layers = (node for node in graph if node.op_type in HEAVY)
    tensors = (constant_of(each) for node in layers for each in node.inputs)
    total = sum(each.size for each in tensors if each is not None)
    linear = sum(layer.weights.size for layer in map(_linear_of, graph) if layer)
    return linear > _MIN_SHARE_OF_WEIGHTS * total


def prepare_linear_layers(model: ir.Model, images: Sequence[Array], for_gpu: bool) -> set[Node]:
    """Rewrites the linear layers in place, with the same results. Returns their new nodes."""
    readers = defaultdict[Value, list[_Linear]](list)
    for node in model.graph:
        if layer := _linear_of(node):
            readers[source_of(node)].append(layer)
    peaks = _peaks(model, [str(each.name) for each in readers], images[:_IMAGES])
    g, rewritten = GraphBuilder(model, _PREFIX), dict[Value, Value]()
    random = np.random.default_rng(0)
    for features, layers in readers.items():
        weight_peaks = np.max([np.abs(each.weights).max(axis=1) for each in layers], axis=0)
        own = peaks[str(features.name)]
        scales = own.clip(_MIN_PEAK * float(own.mean()) + _TINY) ** _SMOOTHING
        scales /= weight_peaks.clip(_TINY) ** (1 - _SMOOTHING)
        dither = random.uniform(-_STEP / 2, _STEP / 2, len(scales)).astype(np.float32)
        tokens, middle, reach = _within_one(g, g.op("Mul", features, 1 / scales))
        product = (_products if for_gpu else _convolutions)(g, g.op("Add", tokens, dither))
        for weights, bias, result in layers:
            weights = weights * scales[:, None]
            offset = g.op("Add", g.op("Mul", middle, weights.sum(axis=0)), bias)
            scaled = g.op("Mul", product(weights, -dither @ weights), reach)
            rewritten[result] = g.op("Add", scaled, offset)
    for old, new in rewritten.items():
        old.replace_all_uses_with(new)
    tidy(model)
    return {n for n in model.graph if n.op_type in HEAVY and str(n.name).startswith(_PREFIX)}


def _within_one(g: GraphBuilder, tokens: Value) -> tuple[Value, Value, Value]:
    """The tokens scaled to -1 to 1, with each one's middle and half its range."""
    lowest, highest = (g.reduce(kind, tokens, -1, keepdims=True) for kind in ("Min", "Max"))
    middle = g.op("Mul", g.op("Add", highest, lowest), 0.5)
    reach = g.op("Add", g.op("Sub", highest, middle), _TINY)
    return g.op("Div", g.op("Sub", tokens, middle), reach), middle, reach


def _products(g: GraphBuilder, tokens: Value) -> _Product:
    return lambda weights, bias: g.op("Add", g.op("MatMul", tokens, weights), bias)


def _convolutions(g: GraphBuilder, tokens: Value) -> _Product:
    """Layers as 1×1 convolutions. With AVX2, OpenVINO's INT8 product is no faster than FP32."""
    shape = g.op("Shape", tokens)
    row = g.op("Reshape", tokens, g.concat([1, 1, -1], g.slice(shape, -1)))
    channels_first = g.op("Transpose", row, perm=[0, 3, 1, 2])

    def convolution(weights: Array, bias: Array) -> Value:
        kernel = np.ascontiguousarray(weights.T)[:, :, None, None]
        result = g.op("Transpose", g.op("Conv", channels_first, kernel, bias), perm=[0, 2, 3, 1])
        return g.op("Reshape", result, g.concat(g.slice(shape, 0, -1), [len(bias)]))

    return convolution


def _linear_of(node: Node) -> _Linear | None:
    weights = constant_of(node.inputs[1]) if node.op_type == "MatMul" else None
    if weights is None or weights.ndim != 2 or min(weights.shape) < _MIN_WIDTH:
        return None
    readers = node.successors()
    if [each.op_type for each in readers] != ["Add"]:
        return None
    for bias in map(constant_of, operands_of(readers[0])):
        if bias is not None and bias.shape == weights.shape[1:]:
            return _Linear(weights, bias, readers[0].outputs[0])
    return None


def _peaks(model: ir.Model, names: Sequence[str], images: Sequence[Array]) -> dict[str, Array]:
    """The largest magnitude in each channel of these tensors."""
    session, peaks = Session.of_tensors(model, names), dict[str, Array]()
    for pixels in images:
        for name, values in session.run({PIXELS: pixels}, np.float32).items():
            own = np.abs(values).reshape(-1, values.shape[-1]).max(axis=0)
            peaks[name] = np.maximum(own, peaks.get(name, 0))
    return peaks
