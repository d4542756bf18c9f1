"""Taking the batch size out of the shape constants that exporters bake it into."""

import numpy as np
import onnx_ir as ir
from onnx_ir import Node

from boxcar.compiler.passes.base import Pass
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    constant_of,
    downstream_of,
    source_of,
)


class FreeBatch(Pass):
    """Guesses which constants hold the batch size. Verification shows whether that was right."""

    def __init__(self, batch: int) -> None:
        self._batch = batch

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        from_image = downstream_of(graph.inputs)
        changed = False
        for node in [node for node in graph if node.op_type in ("Reshape", "Resize")]:
            source = source_of(node)
            if source.is_graph_input() or source.producer() in from_image:
                free = self._free_reshape if node.op_type == "Reshape" else _free_resize
                changed |= free(node, g)
        return changed

    def _free_reshape(self, node: Node, g: GraphBuilder) -> bool:
        shape = constant_of(node.inputs[1])
        if shape is None or not len(shape) or shape[0] <= 0 or shape[0] % self._batch:
            return False
        if -1 not in shape:
            first = -1  # also right where the batch is folded together with attention heads
        elif shape[0] == self._batch:
            first = 0  # copies the input's
            node.attributes.pop("allowzero", None)
        else:
            return False
        node.replace_input_with(1, g.constant(np.array([first, *shape[1:]], np.int64)))
        return True


def _free_resize(node: Node, g: GraphBuilder) -> bool:
    sizes = constant_of(node.inputs[3]) if len(node.inputs) == 4 else None
    if sizes is None:
        return False
    node.replace_input_with(3, g.concat(g.sides(source_of(node), 0), sizes[1:]))
    return True
