"""Keeping the input's transpose after its cast."""

import onnx_ir as ir

from boxcar.compiler.interface import float_pixels
from boxcar.compiler.passes.base import Pass
from boxcar.graph.builder import GraphBuilder


class TransposeFloats(Pass):
    """OpenVINO would transpose the bytes, only to transpose the floats back.

    It cannot move a transpose past a Relu, which changes no pixel.
    """

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        pixels = float_pixels(graph)
        uses = [use for use in pixels.uses() if use.node.op_type != "Shape"]
        unchanged = g.op("Relu", pixels)
        for node, index in uses:
            node.replace_input_with(index, unchanged)
        return True
