"""Edits inside an export's own graph."""

from collections.abc import Collection
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import numpy as np
import onnx
from onnx import numpy_helper

from boxcar.core.arrays import Array
from boxcar.families.graph import Graph, all_nodes, constants_of

ELEMENTWISE = ("Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Mish")


def move_aside(graph: onnx.GraphProto, reserved: Collection[str]) -> None:
    """Renames tensors whose names the new interface needs."""
    renamed = {name: f"export/{name}" for name in reserved}
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for tensor in graph.initializer:
        tensor.name = renamed.get(tensor.name, tensor.name)
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = renamed.get(value.name, value.name)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Puts each node after those that feed it. FP16 converters leave their casts at the end."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    feeders = {
        index: {makers[name] for name in _reads(node) if name in makers}
        for index, node in enumerate(nodes)
    }
    if any(feeder > index for index, each in feeders.items() for feeder in each):
        with suppress(CycleError):  # the runtime will refuse it
            order = list(TopologicalSorter(feeders).static_order())
            graph.ClearField("node")
            graph.node.extend(nodes[index] for index in order)


def _reads(node: onnx.NodeProto) -> set[str]:
    """With what its If or Loop bodies take from outside."""
    inner = (each for attribute in node.attribute for each in all_nodes(attribute.g))
    return {name for each in (node, *inner) for name in each.input if name}


def free_batch_axis(model: onnx.ModelProto, batch: int) -> None:
    """Takes the batch size out of the shape constants that exporters bake it into.

    This is a guess at which axis is the batch; the proof decides whether it was right.
    """
    graph = model.graph
    constants = constants_of(graph)
    from_image = {value.name for value in graph.input} - constants.keys()
    nodes = list(graph.node)
    graph.ClearField("node")
    g = Graph(model, "boxcar/batch")
    for node in nodes:
        if from_image.intersection(node.input):
            from_image.update(node.output)
        if node.input and node.input[0] in from_image:
            if node.op_type == "Reshape" and node.input[1] in constants:
                _free_reshape(g, node, numpy_helper.to_array(constants[node.input[1]]), batch)
            elif node.op_type == "Resize" and len(node.input) == 4 and node.input[3] in constants:
                sizes = numpy_helper.to_array(constants[node.input[3]])
                node.input[3] = g.concat(g.sides(node.input[0], 0), sizes[1:])
        graph.node.append(node)


def _free_reshape(g: Graph, node: onnx.NodeProto, shape: Array, batch: int) -> None:
    if not len(shape) or shape[0] <= 0 or shape[0] % batch:
        return
    if -1 not in shape:
        first = -1  # also right where the batch is folded together with attention heads
    elif shape[0] == batch:
        first = 0  # copies the input's
    else:
        return
    node.input[1] = g.constant(np.array([first, *shape[1:]], np.int64))
    if first == 0:
        node.ClearField("attribute")  # allowzero


def drop_unused(graph: onnx.GraphProto) -> None:
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        needed.update(_reads(node))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
