"""Computing boxes only where a score passes the request's threshold.

In YOLOv8 and its successors a branch of convolutions serves the boxes alone, and is a sixth or
more of the model's work. Its result is read at a few dozen of thousands of anchors. So the branch
becomes matrix products over just the cells that those anchors can see. The rest get a dummy box.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boxcar.core.contract import FLOOR
from boxcar.families.graph import Graph, attributes_of, constants_of
from boxcar.repository.surgery import ELEMENTWISE

Branch = list[onnx.NodeProto]


def make_boxes_lazy(model: onnx.ModelProto, scores: str) -> bool:
    """For one image a run. `scores` is [1, anchors].

    Leaves the replaced nodes in the graph, unread.
    """
    graph, constants = model.graph, constants_of(model.graph)
    branches = _as_joined(graph, _box_branches(graph, scores, constants))
    if not branches:
        return False
    g = Graph(model, "boxcar/lazy")
    graph.input.append(helper.make_tensor_value_info(FLOOR, TensorProto.FLOAT, [1]))
    start = g.constant([0])
    for branch in branches:
        sides = g.sides(branch[0].input[0], 2, 3)
        stop = g.op("Add", start, g.op("ReduceProd", sides))
        # A level's first anchor is always kept, as runtimes stumble on empty tensors.
        others = g.op("Slice", scores, g.op("Add", start, 1), stop, [1])
        passing = g.to_float(g.op("Not", g.op("Less", others, FLOOR)))
        wanted = g.concat(np.ones((1, 1), np.float32), passing)
        output, branch[-1].output[0] = branch[-1].output[0], f"{branch[-1].output[0]}/dense"
        g.name(_sparse(g, branch, constants, wanted, sides), output)
        start = stop
    return True


def _box_branches(
    graph: onnx.GraphProto, scores: str, constants: Mapping[str, TensorProto]
) -> list[Branch]:
    """Chains of convolutions and activations that leave the features which the scores need."""
    shared, readers = {scores}, defaultdict(list)
    for node in reversed(graph.node):
        if shared.intersection(node.output):
            shared.update(node.input)
        for name in node.input:
            readers[name].append(node)
    branches = []
    for first in graph.node:
        starts = first.input and first.input[0] in shared and shared.isdisjoint(first.output)
        if not (starts and _radius(first, constants)):
            continue
        branch, made = [first], {first.output[0]}
        for node in graph.node:
            follows = _radius(node, constants) is not None and node.input[0] == branch[-1].output[0]
            if follows or (node.op_type in ELEMENTWISE and made.issuperset(node.input)):
                branch.append(node)
                made.add(node.output[0])
        if all(reader in branch for node in branch[:-1] for reader in readers[node.output[0]]):
            branches.append(branch)
    return branches


def _as_joined(graph: onnx.GraphProto, branches: list[Branch]) -> list[Branch]:
    """In the order that the graph joins their outputs in, which is that of the anchors."""
    origins = {branch[-1].output[0]: [index] for index, branch in enumerate(branches)}
    for node in (node for node in graph.node if node.op_type != "Shape"):
        found = list(dict.fromkeys(i for name in node.input for i in origins.get(name, ())))
        if len(found) == len(branches):
            return [branches[index] for index in found]
        for name in node.output:
            origins.setdefault(name, found)
    return []


def _radius(node: onnx.NodeProto, constants: Mapping[str, TensorProto]) -> int | None:
    """Of a plain float convolution that keeps its input's size."""
    if node.op_type != "Conv" or not all(name in constants for name in node.input[1:]):
        return None
    kernel, attributes = constants[node.input[1]], attributes_of(node)
    radius: int = kernel.dims[-1] // 2
    steps = {*attributes.get("strides", [1]), *attributes.get("dilations", [1])}
    plain = (
        kernel.data_type == TensorProto.FLOAT
        and kernel.dims[2:] == [2 * radius + 1] * 2
        and attributes.get("pads", [0] * 4) == [radius] * 4
        and steps == {attributes.get("group", 1)} == {1}
    )
    return radius if plain else None


def _sparse(
    g: Graph, branch: Branch, constants: Mapping[str, TensorProto], wanted: str, sides: str
) -> str:
    """The branch's output, right where `wanted` is 1. Tensors become tables, a row for a cell."""
    radii = [_radius(node, constants) for node in branch]
    # Going backwards, each convolution widens the set of cells that are needed.
    masks = [g.op("Reshape", wanted, g.concat([1, 1], sides))]
    for reach in filter(None, radii[:0:-1]):
        window = {"kernel_shape": [2 * reach + 1] * 2, "pads": [reach] * 4}
        masks.append(g.op("MaxPool", masks[-1], **window))

    features = branch[0].input[0]
    cells = g.op("Transpose", features, perm=[0, 2, 3, 1])
    tables = {features: g.op("Reshape", cells, [-1, constants[branch[0].input[1]].dims[1]])}
    held = g.op("Expand", 1.0, g.concat([1, 1], sides))
    for node, radius in zip(branch, radii, strict=True):
        inputs = [tables[name] for name in node.input if name in tables]
        if radius is None:
            tables[node.output[0]] = g.op(node.op_type, *inputs, **attributes_of(node))
            continue
        kernel, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        weights = np.ascontiguousarray(kernel.transpose(2, 3, 1, 0)).reshape(-1, len(kernel))
        rows = inputs[0]
        if radius:
            needed = masks.pop()
            patches = _rows_at(g, rows, _neighbours(g, _numbered(g, held), needed, radius, sides))
            rows, held = g.op("Reshape", patches, [-1, len(weights)]), needed
        product = g.op("MatMul", rows, weights)
        tables[node.output[0]] = g.op("Add", product, bias[0]) if bias else product
    dense = _rows_at(g, tables[branch[-1].output[0]], _whole(g, _numbered(g, held), [-1]))
    return g.op("Reshape", g.op("Transpose", dense), g.concat([1, -1], sides))


def _numbered(g: Graph, mask: str) -> str:
    """Each held cell's row in its table, from 1; 0 elsewhere."""
    running = g.op("CumSum", g.op("Reshape", mask, [-1]), 0)
    return g.op("Mul", g.op("Reshape", running, g.op("Shape", mask)), mask)


def _neighbours(g: Graph, numbers: str, needed: str, radius: int, sides: str) -> str:
    """For each needed cell, the rows of the cells in its window."""
    border = [0, 0, radius, radius] * 2
    places = g.op("NonZero", g.op("Reshape", g.op("Pad", needed, border), [-1]))
    dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).astype(np.int64)
    offsets = g.op("Add", g.op("Mul", dy, g.op("Add", g.slice(sides, 1), 2 * radius)), dx)
    window = g.op("Add", g.op("Reshape", places, [-1, 1]), offsets)
    return g.op("Gather", _whole(g, g.op("Pad", numbers, border), [-1]), window)


def _whole(g: Graph, numbers: str, shape: Sequence[int]) -> str:
    return g.op("Cast", g.op("Reshape", numbers, shape), to=TensorProto.INT32)


def _rows_at(g: Graph, table: str, numbers: str) -> str:
    """Row 0 is zeros, which is what a convolution's padding holds."""
    return g.op("Gather", g.op("Pad", table, [1, 0, 0, 0]), numbers)
