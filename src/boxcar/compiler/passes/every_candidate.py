"""Giving every candidate that passes the request's threshold, in place of the best K.

A crowd then loses no object to a fixed K, and an ordinary photo returns only a few dozen rows.
"""

import onnx_ir as ir
from onnx_ir import DataType

from boxcar.compiler.passes.base import Pass, floor_input
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import source_of


class EveryCandidate(Pass):
    """Reads the lowest wanted score from an input of the graph. It needs a batch of one."""

    def __init__(self, best_scores: str) -> None:
        """`best_scores` names the first output of the TopK that picks the candidates."""
        self._best_scores = best_scores

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        top_k = ir.convenience.create_value_mapping(graph)[self._best_scores].producer()
        assert top_k is not None
        passing = g.to_float(g.op("Not", g.op("Less", source_of(top_k), floor_input(graph))))
        # The best row is always kept, because runtimes stumble on empty tensors.
        count = g.op("Max", g.reduce("Sum", passing, 1), 1.0)
        top_k.replace_input_with(1, g.cast(g.op("Reshape", count, [1]), DataType.INT64))

        output = graph.outputs[0]
        assert output.shape is not None
        output.shape = ir.Shape([output.shape[0], "boxcar_rows", output.shape[2]])
        return True
