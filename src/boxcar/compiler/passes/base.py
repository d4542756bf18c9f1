"""What boxcar's passes share."""

from abc import abstractmethod

import onnx_ir as ir

from boxcar.core.contract import FLOOR
from boxcar.graph.builder import GraphBuilder


class Pass(ir.passes.InPlacePass):
    """One named edit of a graph, made in place.

    A subclass implements `edit`, and leaves alone whatever it does not recognise. It may leave
    nodes unsorted or unused, because `tidy` runs after it. `compiler/pipeline.py` applies passes
    to a copy, and the build checks that copy's answers before it keeps it.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        builder = GraphBuilder(model, f"boxcar/{type(self).__name__}")
        return ir.passes.PassResult(model, self.edit(model.graph, builder))

    @abstractmethod
    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        """Returns whether it changed anything."""


class NodePass(Pass):
    """An edit of each node of one kind."""

    op_type: str

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        nodes = [node for node in graph if node.op_type == self.op_type]
        changes = [self.edit_node(node, g) for node in nodes]
        return any(changes)

    @abstractmethod
    def edit_node(self, node: ir.Node, g: GraphBuilder) -> bool:
        """Returns whether it changed anything."""


def floor_input(graph: ir.Graph) -> ir.Value:
    """The graph's input for the lowest wanted score. It is added if the graph has none yet."""
    if FLOOR not in [value.name for value in graph.inputs]:
        graph.inputs.append(ir.val(FLOOR, ir.DataType.FLOAT, [1]))
    return next(value for value in graph.inputs if value.name == FLOOR)
