"""Pointing a slice of a concatenation's first part at that part, so the rest may go unused."""

from onnx_ir import Node

from boxcar.compiler.passes.base import NodePass
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    attributes_of,
    channels_of,
    slice_ranges,
    source_of,
)


class NarrowSlices(NodePass):
    """Edits each Slice of channels that all come from a Concat's first input."""

    op_type = "Slice"

    def edit_node(self, node: Node, g: GraphBuilder) -> bool:
        concat = source_of(node).producer()
        if concat is None or concat.op_type != "Concat" or attributes_of(concat)["axis"] != 1:
            return False
        first_part = source_of(concat)
        channels = channels_of(first_part) or 0
        for start, stop, axis, *step in slice_ranges(node):
            if axis == 1 and step in ([], [1]) and 0 <= start < stop <= channels:
                node.replace_input_with(0, first_part)
                return True
        return False
