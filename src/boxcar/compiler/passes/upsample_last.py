"""Moving a 1×1 convolution before the upsampling that feeds it, where it has less to do."""

import numpy as np
from onnx_ir import Node

from boxcar.compiler.passes.base import NodePass
from boxcar.core.arrays import Array
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    attributes_of,
    channels_of,
    float_conv_weights,
    operands_of,
    source_of,
)


class UpsampleLast(NodePass):
    """Rewrites Conv(Concat(Resize(a), b)) as Resize(Conv(a)) + Conv(b)."""

    op_type = "Conv"

    def edit_node(self, node: Node, g: GraphBuilder) -> bool:
        concat, weights = source_of(node).producer(), float_conv_weights(node)
        if concat is None or concat.op_type != "Concat" or len(concat.inputs) != 2:
            return False
        if not weights or not _is_pointwise(node, weights[0]) or attributes_of(concat)["axis"] != 1:
            return False
        (upsampled, other), (kernel, *bias) = operands_of(concat), weights
        resize = upsampled.producer()
        count = kernel.shape[1] - (channels_of(other) or kernel.shape[1])
        if resize is None or not _is_nearest_by_scales(resize) or count <= 0:
            return False
        small = g.op("Conv", source_of(resize), np.ascontiguousarray(kernel[:, :count]))
        enlarged = g.op("Resize", small, *resize.inputs[1:], **attributes_of(resize))
        rest = g.op("Conv", other, np.ascontiguousarray(kernel[:, count:]), *bias)
        node.outputs[0].replace_all_uses_with(g.op("Add", rest, enlarged))
        return True


def _is_pointwise(conv: Node, kernel: Array) -> bool:
    attributes = attributes_of(conv)
    unstrided = set(attributes.get("strides", [1])) == {1}
    return kernel.shape[2:] == (1, 1) and unstrided and not any(attributes.get("pads", []))


def _is_nearest_by_scales(node: Node) -> bool:
    """Whether it is a nearest-neighbour resize by scales, which suit any number of channels."""
    by_scales = node.op_type == "Resize" and len(node.inputs) == 3
    return by_scales and attributes_of(node).get("mode", "nearest") == "nearest"
