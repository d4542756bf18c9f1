"""A graph's network in FP16, with its input and its box arithmetic left in FP32.

TensorRT 11 takes precision from the graph alone. FP16 would round a box at 1000 pixels to the
nearest half, so only what lies between the first and last convolution or matrix product changes.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from boxcar.families.graph import Graph, constants_of
from boxcar.repository.surgery import drop_unused

HEAVY = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
_LEFT_ALONE = ("Cast", "CastLike", "If", "Loop", "Scan", "NonMaxSuppression", "Shape")
_ONLY_FIRST_INPUT = ("Resize", "Upsample")  # their scales must be FP32
_LARGEST_HALF = float(np.finfo(np.float16).max)


def in_half_precision(model: onnx.ModelProto) -> onnx.ModelProto:
    converted = onnx.shape_inference.infer_shapes(model)
    graph = converted.graph
    weights = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    kinds = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    floats = weights.keys() | {name for name, kind in kinds.items() if kind == TensorProto.FLOAT}
    nodes, network = list(graph.node), network_of(graph)
    graph.ClearField("node")
    graph.ClearField("value_info")
    g = Graph(converted, "boxcar/half")
    halves: dict[str, str] = {}

    def half_of(name: str) -> str:
        if name not in halves and name in weights:
            values = numpy_helper.to_array(weights[name]).clip(-_LARGEST_HALF, _LARGEST_HALF)
            halves[name] = g.constant(np.asarray(values, np.float16))
        elif name not in halves:
            halves[name] = g.op("Cast", name, to=TensorProto.FLOAT16)
        return halves[name]

    for index, node in enumerate(nodes):
        changed = 1 if node.op_type in _ONLY_FIRST_INPUT else len(node.input)
        if index not in network or floats.isdisjoint(node.input[:changed]):
            graph.node.append(node)
            continue
        node.input[:changed] = [half_of(n) if n in floats else n for n in node.input[:changed]]
        outputs = [name for name in node.output if name in floats]
        halves |= {name: f"{name}/half" for name in outputs}
        node.output[:] = [halves.get(name, name) for name in node.output]
        graph.node.append(node)
        for name in outputs:  # for any reader outside the network; dropped if there is none
            g.name(g.to_float(halves[name]), name)
    drop_unused(graph)
    return converted


def network_of(graph: onnx.GraphProto) -> set[int]:
    """The nodes that carry features from one heavy operator to another, by index."""
    constants = constants_of(graph)
    after: set[int] = set()
    features: set[str] = set()
    for index, node in enumerate(graph.node):
        if node.op_type in HEAVY or (node.op_type != "Shape" and features.intersection(node.input)):
            after.add(index)
            features.update(node.output)
    network: set[int] = set()
    needed: set[str] = set()
    for index in sorted(after, reverse=True):
        node = graph.node[index]
        if _is_layer(node, constants) or needed.intersection(node.output):
            needed.update(node.input)
            if node.op_type not in _LEFT_ALONE:
                network.add(index)
    return network


def _is_layer(node: onnx.NodeProto, constants: Mapping[str, TensorProto]) -> bool:
    """Ultralytics turns a box side's distribution into a distance with weights of 0, 1, 2..."""
    if node.op_type == "Conv" and node.input[1] in constants:
        weights = constants[node.input[1]]
        if weights.dims[0] == 1:
            values = numpy_helper.to_array(weights).ravel()
            return not np.array_equal(values, np.arange(len(values)))
    return node.op_type in HEAVY
