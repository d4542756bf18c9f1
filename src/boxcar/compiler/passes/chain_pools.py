"""Chaining pyramid pooling. A maximum over 9 or 13 cells is one over 5 of the pool before it."""

import onnx_ir as ir
from onnx_ir import Node, Value

from boxcar.compiler.passes.base import Pass
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    attributes_of,
    set_attributes,
    source_of,
)


class ChainPools(Pass):
    """Makes each wider max pool of a tensor read the pool before it, with a smaller window."""

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        widest: dict[Value, tuple[Value, int]] = {}
        changed = False
        for node in graph:
            if (radius := _pool_radius(node)) is None:
                continue
            source = source_of(node)
            earlier, covered = widest.get(source, (source, 0))
            if radius <= covered:
                continue
            widest[source] = (node.outputs[0], radius)
            rest = radius - covered
            node.replace_input_with(0, earlier)
            set_attributes(node, kernel_shape=[2 * rest + 1] * 2, pads=[rest] * 4)
            changed |= covered > 0
        return changed


def _pool_radius(node: Node) -> int | None:
    """The radius of a square max pool that keeps its input's size. None for any other node."""
    if node.op_type != "MaxPool" or len(node.outputs) != 1:
        return None
    attributes = attributes_of(node)
    radius: int = attributes["kernel_shape"][0] // 2
    same_size = (
        attributes["kernel_shape"] == [2 * radius + 1] * 2
        and attributes.get("pads") == [radius] * 4
        and {*attributes.get("strides", [1]), *attributes.get("dilations", [1])} == {1}
    )
    return radius if same_size else None
