"""Replacing a convolution and a split with a convolution for each part. A split is a copy."""

from itertools import accumulate, pairwise

from onnx_ir import Node, Value

from boxcar.compiler.passes.base import NodePass
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    ELEMENTWISE,
    attributes_of,
    channels_of,
    float_conv_weights,
    operands_of,
    source_of,
)


class SplitConvolutions(NodePass):
    """Edits each Split of channels that alone reads a convolution and its activation."""

    op_type = "Split"

    def edit_node(self, node: Node, g: GraphBuilder) -> bool:
        chain = _activated_conv(source_of(node))
        sizes = [channels_of(part) or 0 for part in node.outputs]
        if not (chain and all(sizes) and attributes_of(node).get("axis") == 1):
            return False
        conv, *activation = chain
        ranges = pairwise([0, *accumulate(sizes)])
        for part, (start, stop) in zip(node.outputs, ranges, strict=True):
            weights = [array[start:stop] for array in float_conv_weights(conv)]
            copy = g.op("Conv", source_of(conv), *weights, **attributes_of(conv))
            copies = {conv.outputs[0]: copy}
            for step in activation:
                inputs = [copies[value] for value in operands_of(step)]
                copy = copies[step.outputs[0]] = g.op(step.op_type, *inputs, **attributes_of(step))
            copy.meta["channels"] = stop - start
            part.replace_all_uses_with(copy)
        return True


def _activated_conv(tensor: Value) -> list[Node]:
    """The convolution and the activation that make `tensor`, if they serve nothing else."""
    activation: list[Node] = []
    node = tensor.producer()
    while node is not None and node.op_type in ELEMENTWISE:
        activation.insert(0, node)
        node = operands_of(node)[-1].producer()
    if node is None or not float_conv_weights(node):
        return []
    chain = [node, *activation]
    reads_only_itself = all(
        value.producer() in chain for step in activation for value in operands_of(step)
    )
    readers_outside = [
        reader for step in chain for reader in step.successors() if reader not in chain
    ]
    return chain if reads_only_itself and len(readers_outside) == 1 else []
