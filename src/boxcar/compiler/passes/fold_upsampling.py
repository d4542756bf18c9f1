"""A transposed convolution that doubles a map, and the 3×3 convolution after it, become one.

With no activation between them, each enlarged cell depends on only 2×2 of the small ones. So four
taps do the work of ten. This pair is most of the cost of a YOLO model's mask prototypes.
"""

from itertools import product

import numpy as np
from onnx_ir import Node, Value

from boxcar.compiler.passes.base import NodePass
from boxcar.core.arrays import Array
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import attributes_of, constant_operands, float_conv_weights, source_of


class FoldUpsampling(NodePass):
    """Replaces such a pair with a 2×2 convolution at the small size and a DepthToSpace."""

    op_type = "Conv"

    def edit_node(self, node: Node, g: GraphBuilder) -> bool:
        doubling, weights = source_of(node).producer(), float_conv_weights(node)
        if doubling is None or doubling.op_type != "ConvTranspose" or not weights:
            return False
        enlarging = constant_operands(doubling)
        if not enlarging or len(source_of(node).consumers()) > 1:
            return False
        if not (
            _is_plain(doubling, enlarging[0], 2, 2, 0) and _is_plain(node, weights[0], 3, 1, 1)
        ):
            return False
        # A channel of 1s carries the first bias, which must not reach the padding.
        with_ones = g.op("Pad", source_of(doubling), [0] * 5 + [1, 0, 0], 1.0)
        kernel = _folded(enlarging, weights[0])
        bias = [np.tile(each, 4) for each in weights[1:]]
        phases = g.op("Conv", with_ones, kernel, *bias, pads=[1] * 4)
        # Its activation goes before the cells are spread out, where a runtime can fuse the two.
        last = _activated(node.outputs[0])
        readers = list(last.uses())
        node.outputs[0].replace_all_uses_with(phases)
        spread = g.op("DepthToSpace", phases if last is node.outputs[0] else last, blocksize=2)
        enlarged = g.op("Slice", spread, [1, 1], [-1, -1], [2, 3])
        for reader, index in readers:
            reader.replace_input_with(index, enlarged)
        return True


def _activated(summed: Value) -> Value:
    """The output of the SiLU that alone reads this value, or else the value itself."""
    match sorted(summed.consumers(), key=lambda node: node.op_type):
        case [gated, gate] if (gated.op_type, gate.op_type) == ("Mul", "Sigmoid"):
            if list(gate.successors()) == [gated]:
                return gated.outputs[0]
    return summed


def _is_plain(node: Node, kernel: Array, side: int, stride: int, pad: int) -> bool:
    attributes = attributes_of(node)
    usual = {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1], "output_padding": [0, 0]}
    usual |= {"kernel_shape": [side] * 2}
    wanted = usual | {"strides": [stride] * 2, "pads": [pad] * 4}
    ungrouped = attributes.pop("group", 1) == 1 and attributes.pop("auto_pad", "NOTSET") == "NOTSET"
    return ungrouped and kernel.shape[2:] == (side, side) and usual | attributes == wanted


def _folded(enlarging: list[Array], kernel: Array) -> Array:
    """A 2×2 kernel that gives the four enlarged cells around the corner where its taps meet."""
    first, bias = enlarging[0], enlarging[1] if enlarging[1:] else np.zeros(kernel.shape[1])
    first = np.concatenate([first, np.broadcast_to(bias[:, None, None], first.shape[1:])[None]])
    folded = np.zeros((2, 2, len(kernel), len(first), 2, 2))
    for y, x, tap_y, tap_x in product(range(2), range(2), range(3), range(3)):
        (row, phase_y), (column, phase_x) = divmod(y + tap_y, 2), divmod(x + tap_x, 2)
        folded[y, x, ..., row, column] += kernel[..., tap_y, tap_x] @ first[..., phase_y, phase_x].T
    return folded.reshape(-1, len(first), 2, 2).astype(np.float32)
