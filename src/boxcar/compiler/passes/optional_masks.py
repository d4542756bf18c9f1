"""Computing a segmentation model's prototypes only where some mask will be made of them.

They are about a quarter of the model's work, and most of its output.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node

from boxcar.compiler.passes.base import Pass
from boxcar.core.contract import MASK_AXES, MASK_FLOOR
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import source_of, upstream_of


class OptionalMasks(Pass):
    """Adds an input for the lowest score that needs a mask. It needs a batch of one."""

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        found, output = graph.outputs
        last = output.producer()
        assert last is not None and output.shape is not None
        prototypes, (batch, count) = source_of(last), output.shape[:2]
        only_for_masks = upstream_of([prototypes]) - upstream_of([found])

        floor = ir.val(MASK_FLOOR, DataType.FLOAT, [1])
        graph.inputs.append(floor)
        best = g.op("Gather", g.op("Reshape", found, [-1]), [4])
        dummy = ir.tensor(np.zeros((1, int(str(count)), 1, 1), np.float32))
        branches = {
            "then_branch": _branch("masks", graph, [n for n in graph if n in only_for_masks]),
            "else_branch": _branch("no_masks", graph, [ir.node("Constant", [], {"value": dummy})]),
        }
        last.replace_input_with(0, g.op("If", g.op("Not", g.op("Less", best, floor)), **branches))
        output.shape = ir.Shape([batch, count, *MASK_AXES])
        return True


def _branch(name: str, graph: ir.Graph, nodes: list[Node]) -> ir.Graph:
    """Moves the nodes into a subgraph, with the weights that only they read."""
    members = set(nodes)
    weights = [
        value
        for value in graph.initializers.values()
        if value.consumers() and members.issuperset(value.consumers())
    ]
    for value in weights:
        del graph.initializers[str(value.name)]
    graph.remove([node for node in nodes if node.graph is graph])
    result = nodes[-1].outputs[0]
    result.name, result.dtype = f"boxcar/{name}", DataType.FLOAT
    return ir.Graph([], [result], nodes=nodes, initializers=weights, name=name)
