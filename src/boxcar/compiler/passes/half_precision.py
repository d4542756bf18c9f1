"""A graph's network in FP16, with its input and its box arithmetic left in FP32.

TensorRT 11 takes precision from the graph alone. FP16 would round a box at 1000 pixels to the
nearest half, so only what lies between the first and last convolution or matrix product changes.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from boxcar.compiler.network import network_of
from boxcar.compiler.passes.base import Pass
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.tidy import forget_shapes, infer_shapes

OPSET_FOR_INT8 = 19  # the first whose Q/DQ nodes take FP16

_QUANTISERS = ("DequantizeLinear", "QuantizeLinear")
_ONLY_FIRST_INPUT = ("Resize", "Upsample")  # their scales must be FP32
_MAX_HALF = float(np.finfo(np.float16).max)
_MIN_HALF = float(np.finfo(np.float16).smallest_subnormal)


class HalfPrecision(Pass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        infer_shapes(model)  # for the values' types
        result = super().call(model)
        forget_shapes(model)
        return result

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        network = network_of(graph)
        # TensorRT runs a layer in INT8 only if no Cast stands between it and its Q/DQ nodes.
        for kind in _QUANTISERS:
            network |= {n for node in network for n in node.predecessors() if n.op_type == kind}
        halves: dict[Value, Value] = {}
        for node in [node for node in graph if node in network]:
            inputs = node.inputs[:1] if node.op_type in _ONLY_FIRST_INPUT else node.inputs
            floats = {i: v for i, v in enumerate(inputs) if v and v.dtype == DataType.FLOAT}
            if not floats:
                continue
            for index, value in floats.items():
                if value not in halves:
                    is_scale = node.op_type in _QUANTISERS and index == 1
                    halves[value] = _in_half(g, value, _MIN_HALF if is_scale else None)
                node.replace_input_with(index, halves[value])
            for output in node.outputs:
                if output.dtype == DataType.FLOAT:
                    halves[_widened_for_readers(g, output)] = output
        return bool(halves)


def _in_half(g: GraphBuilder, value: Value, lowest: float | None) -> Value:
    if value.const_value is None:
        return g.cast(value, DataType.FLOAT16)
    weights = value.const_value.numpy().clip(lowest or -_MAX_HALF, _MAX_HALF)
    return g.constant(np.asarray(weights, np.float16))


def _widened_for_readers(g: GraphBuilder, half: Value) -> Value:
    """Casts an FP16 value to FP32 for its readers. Those in the network are switched back later."""
    uses = list(half.uses())
    widened = g.to_float(half)
    widened.dtype = DataType.FLOAT
    for node, index in uses:
        node.replace_input_with(index, widened)
    return widened
