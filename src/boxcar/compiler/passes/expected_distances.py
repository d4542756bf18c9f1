"""The operators that turn YOLOv8's bins into the distances of a box's four sides (its "DFL")."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import attributes_of, float_conv_weights, operands_of, source_of

SIDES = 4


class ExpectedDistances(NamedTuple):
    """The input and the output of those operators in a graph."""

    logits: Value
    distances: Value
    """The four distances, [1, 4, anchors]."""
    bins: Array
    """The distance that each bin stands for."""

    def of_rows(self, g: GraphBuilder, table: Value) -> Value:
        """Computes the distances from a table of bins that has a row for each anchor."""
        shares = g.op("Softmax", g.op("Reshape", table, [-1, len(self.bins)]), axis=1)
        weighted = g.reduce("Sum", g.op("Mul", shares, self.bins), 1)
        return g.op("Reshape", weighted, [-1, SIDES])


def expected_distances(graph: ir.Graph) -> ExpectedDistances | None:
    """Finds the softmax over the bins and the convolution after it, if the graph has one pair."""
    found = []
    for node in graph:
        weights, readers = float_conv_weights(node), node.successors()
        if len(weights) != 1 or [reader.op_type for reader in readers] != ["Reshape"]:
            continue
        softmax, (filters, bins, *window) = source_of(node).producer(), weights[0].shape
        if softmax and softmax.op_type == "Softmax" and [filters, *window] == [1, 1, 1]:
            distances = readers[0].outputs[0]
            found.append(ExpectedDistances(source_of(softmax), distances, weights[0].reshape(bins)))
    return found[0] if len(found) == 1 else None


def replace_shape_readers(g: GraphBuilder, planes: Value, sides: Value) -> None:
    """Replaces the Shape nodes on the head's joined output with the same shape, computed anew.

    Exports size their anchors by it, which would keep it from being removed.
    """
    for joined in planes.consumers():
        if joined.op_type != "Concat" or attributes_of(joined)["axis"] != 1:
            continue
        makers = [part.producer() for part in operands_of(joined)]
        kernels = [float_conv_weights(maker) if maker else [] for maker in makers]
        if all(kernels):
            shape = g.concat([1, sum(len(kernel) for kernel, *_ in kernels)], sides)
            for reader in joined.successors():
                if reader.op_type == "Shape" and not reader.attributes:
                    reader.outputs[0].replace_all_uses_with(shape)
