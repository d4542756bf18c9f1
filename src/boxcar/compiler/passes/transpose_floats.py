"""Keeping the input's transpose after its cast."""

import onnx_ir as ir

from boxcar.compiler.interface import float_pixels
from boxcar.compiler.passes.base import Pass
from boxcar.graph.builder import GraphBuilder


class TransposeFloats(Pass):
    """Keeps OpenVINO from transposing the bytes, only to transpose the floats back.

    It cannot move a transpose past a Relu, which changes no pixel. The cast and the Relu work on
    whole rows, because with three values at a time they take a tenth of a small model's run.
    """

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        pixels, given = float_pixels(graph), graph.inputs[0]
        rows = g.op("Relu", g.to_float(g.op("Reshape", given, [0, 0, -1])))
        unchanged = g.op("Reshape", rows, [0, 0, -1, 3])
        for node, index in list(pixels.uses()):
            node.replace_input_with(index, given if node.op_type == "Shape" else unchanged)
        return True
