"""Separating a graph's network from the arithmetic on its input and on its boxes.

The network can run in fewer bits. The arithmetic around it cannot, and costs little.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir import Node

from boxcar.core.manifest import Precision
from boxcar.graph.nodes import constant_of

HEAVY = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
_NEVER_IN_NETWORK = ("Cast", "CastLike", "If", "Loop", "Scan", "NonMaxSuppression", "Shape")
_QUANTISED = ("DequantizeLinear", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def precision_of(model: ir.Model) -> Precision:
    """The precision that the graph's own types and operators imply."""
    if any(node.op_type in _QUANTISED for node in model.graph):
        return "int8"
    weights = model.graph.initializers.values()
    return "fp16" if any(each.dtype == ir.DataType.FLOAT16 for each in weights) else "fp32"


def network_of(graph: ir.Graph) -> set[Node]:
    """The nodes that carry features from one heavy operator to another."""
    after_a_layer: set[Node] = set()
    for node in graph:
        reads_features = node.op_type != "Shape" and after_a_layer.intersection(node.predecessors())
        if node.op_type in HEAVY or reads_features:
            after_a_layer.add(node)
    between_layers: set[Node] = set()
    for node in reversed(graph):
        if node in after_a_layer and (
            _is_layer(node) or between_layers.intersection(node.successors())
        ):
            between_layers.add(node)
    return {node for node in between_layers if node.op_type not in _NEVER_IN_NETWORK}


def _is_layer(node: Node) -> bool:
    """Whether a node is a learnt layer. Ultralytics' fixed convolution over bins is not."""
    weights = constant_of(node.inputs[1]) if node.op_type == "Conv" else None
    if weights is not None and len(weights) == 1:
        return not np.array_equal(weights.ravel(), np.arange(weights.size))
    return node.op_type in HEAVY
