"""Letting the first convolution read interleaved pixels, which saves transposing them."""

import numpy as np
import onnx_ir as ir

from boxcar.compiler.interface import float_pixels, pixel_planes
from boxcar.compiler.passes.base import Pass
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    attributes_of,
    constant_of,
    set_attributes,
)


class InterleaveInput(Pass):
    """Makes the image one channel that is three times as wide. It must run after `FoldInput`."""

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        planes = pixel_planes(graph)
        readers = planes.consumers() if planes else ()
        convs = [node for node in readers if node.op_type == "Conv"]
        if not convs:
            return False
        rows = g.unsqueeze(g.op("Reshape", float_pixels(graph), [0, 0, -1]), 1)
        for conv in convs:
            kernel, attributes = constant_of(conv.inputs[1]), attributes_of(conv)
            assert kernel is not None
            filters, _, height, _ = kernel.shape
            interleaved = kernel.transpose(0, 2, 3, 1).reshape(filters, 1, height, -1)
            conv.replace_input_with(0, rows)
            conv.replace_input_with(1, g.constant(interleaved))
            set_attributes(
                conv,
                strides=np.multiply(attributes["strides"], [1, 3]).tolist(),
                pads=np.multiply(attributes["pads"], [1, 3, 1, 3]).tolist(),
            )
        return True
