"""Computing boxes only where a score passes the request's threshold.

In YOLOv8 and its successors a branch of convolutions serves the boxes alone, and is a sixth or
more of the model's work. Its result is read at a few dozen of thousands of anchors. So the branch
becomes matrix products over just the cells that those anchors can see. The rest get a dummy box.
The branches for keypoints, angles and mask weights are of the same kind.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from boxcar.compiler.passes.base import Pass, floor_input
from boxcar.compiler.passes.expected_distances import (
    SIDES,
    ExpectedDistances,
    expected_distances,
    replace_shape_readers,
)
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    ELEMENTWISE,
    attributes_of,
    float_conv_weights,
    operands_of,
    source_of,
    upstream_of,
)

Branch = list[Node]

_ROUND_ROWS = 16


class LazyBoxes(Pass):
    """Adds an input for the lowest score that needs a real box. It needs a batch of one."""

    def __init__(self, scores: str, prototypes: str | None = None) -> None:
        """`scores` names each anchor's best score, [1, anchors].

        `prototypes` names a tensor that is needed whole, so what leads to it stays as it is.
        """
        self._scores, self._prototypes = scores, prototypes

    def replaced(self, graph: ir.Graph) -> set[Node]:
        """The nodes that this pass would replace."""
        return {node for level in self._levels(graph) for branch in level for node in branch}

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        scores = ir.convenience.create_value_mapping(graph)[self._scores]
        levels = self._levels(graph)
        if not levels:
            return False
        floor = floor_input(graph)
        start, expected = g.constant([0]), expected_distances(graph)
        binned, distances = _binned(levels, expected), []
        for level in levels:
            sides = g.sides(source_of(level[0][0]), 2, 3)
            stop = g.op("Add", start, g.op("ReduceProd", sides))
            # A level's first anchor is always kept, as runtimes stumble on empty tensors.
            others = g.op("Slice", scores, g.op("Add", start, 1), stop, [1])
            passing = g.to_float(g.op("Not", g.op("Less", others, floor)))
            wanted = g.concat(np.ones((1, 1), np.float32), passing)
            for branch in level:
                table, rows = _sparse(g, branch, wanted, sides)
                if expected and branch in binned:
                    replace_shape_readers(g, branch[-1].outputs[0], sides)
                    by_side = g.op("Transpose", _rows_at(g, expected.of_rows(g, table), rows))
                    distances.append(g.unsqueeze(by_side, 0))
                planes = g.op("Transpose", _rows_at(g, table, rows))
                dense = g.op("Reshape", planes, g.concat([1, -1], sides))
                branch[-1].outputs[0].replace_all_uses_with(dense)
            start = stop
        if expected and distances:
            expected.distances.replace_all_uses_with(g.concat(*distances))
        return True

    def _levels(self, graph: ir.Graph) -> list[list[Branch]]:
        values = ir.convenience.create_value_mapping(graph)
        whole = upstream_of([values[self._prototypes]] if self._prototypes else [])
        branches = _box_branches(graph, values[self._scores])
        return _by_level(graph, [branch for branch in branches if branch[0] not in whole])


def _box_branches(graph: ir.Graph, scores: Value) -> list[Branch]:
    """The chains of convolutions and activations that the scores do not depend on."""
    shared = upstream_of([scores])
    branches = []
    for first in graph:
        if first in shared or not _radius(first) or source_of(first).producer() not in shared:
            continue
        branch = [first]
        for node in graph:
            follows = node.op_type == "Conv" and source_of(node) is branch[-1].outputs[0]
            activates = node.op_type in ELEMENTWISE and all(
                value.producer() in branch for value in operands_of(node)
            )
            if activates or (follows and _radius(node) is not None):
                branch.append(node)
        if all(reader in branch for node in branch[:-1] for reader in node.successors()):
            branches.append(branch)
    return branches


def _by_level(graph: ir.Graph, branches: list[Branch]) -> list[list[Branch]]:
    """Groups the branches by level, in the order of the anchors."""
    levels: dict[Value, list[Branch]] = {}
    for branch in branches:
        levels.setdefault(source_of(branch[0]), []).append(branch)
    origins = {branch[-1].outputs[0]: [source_of(branch[0])] for branch in branches}
    for node in (node for node in graph if node.op_type != "Shape"):
        inherited = [level for value in operands_of(node) for level in origins.get(value, ())]
        found = list(dict.fromkeys(inherited))
        if len(found) == len(levels):
            return [levels[level] for level in found]
        for value in node.outputs:
            origins.setdefault(value, found)
    return []


def _binned(levels: list[list[Branch]], expected: ExpectedDistances | None) -> list[Branch]:
    """Each level's branch that ends in the bins, so that the bins are weighed lazily too."""
    if expected is None:
        return []
    read, channels = upstream_of([expected.logits]), SIDES * len(expected.bins)
    found = []
    for level in levels:
        ends = [(branch, float_conv_weights(branch[-1])) for branch in level if branch[-1] in read]
        fitting = [branch for branch, weights in ends if weights and len(weights[0]) == channels]
        if len(fitting) != 1:
            return []
        found += fitting
    return found


def _radius(node: Node) -> int | None:
    """The radius of a plain float convolution that keeps its input's size. None for any other."""
    if not (weights := float_conv_weights(node)):
        return None
    attributes = attributes_of(node)
    radius: int = weights[0].shape[-1] // 2
    plain = (
        weights[0].shape[2:] == (2 * radius + 1,) * 2
        and attributes.get("pads", [0] * 4) == [radius] * 4
        and {*attributes.get("strides", [1]), *attributes.get("dilations", [1])} == {1}
    )
    return radius if plain else None


def _sparse(g: GraphBuilder, branch: Branch, wanted: Value, sides: Value) -> tuple[Value, Value]:
    """Computes the branch only where `wanted` is 1.

    Returns a table with a row for each such cell, and a map from cells to their rows.
    """
    radii = [_radius(node) for node in branch]
    # Going backwards, each convolution widens the set of cells that are needed.
    masks = [g.op("Reshape", wanted, g.concat([1, 1], sides))]
    for reach in filter(None, radii[:0:-1]):
        window = {"kernel_shape": [2 * reach + 1] * 2, "pads": [reach] * 4}
        masks.append(g.op("MaxPool", masks[-1], **window))

    features, channels = source_of(branch[0]), float_conv_weights(branch[0])[0].shape[1]
    cells = g.op("Transpose", features, perm=[0, 2, 3, 1])
    tables = {features: g.op("Reshape", cells, [-1, channels])}
    held = g.op("Expand", 1.0, g.concat([1, 1], sides))
    for node, radius in zip(branch, radii, strict=True):
        inputs = [tables[value] for value in operands_of(node) if value in tables]
        if radius is None:
            tables[node.outputs[0]] = g.op(node.op_type, *inputs, **attributes_of(node))
            continue
        kernel, *bias = float_conv_weights(node)
        weights = np.ascontiguousarray(kernel.transpose(2, 3, 1, 0)).reshape(-1, len(kernel))
        rows = inputs[0]
        if radius:
            needed = masks.pop()
            patches = _rows_at(g, rows, _neighbours(g, _numbered(g, held), needed, radius, sides))
            rows, held = g.op("Reshape", patches, [-1, len(weights)]), needed
        product = g.op("MatMul", rows, weights)
        tables[node.outputs[0]] = g.op("Add", product, bias[0]) if bias else product
    return tables[branch[-1].outputs[0]], g.op("Reshape", _numbered(g, held), [-1])


def _numbered(g: GraphBuilder, mask: Value) -> Value:
    """Numbers the cells of a mask from 1, and gives the others 0."""
    mask = g.cast(mask, DataType.INT32)  # in BF16, floats count only to 256
    running = g.op("CumSum", g.op("Reshape", mask, [-1]), 0)
    return g.op("Mul", g.op("Reshape", running, g.op("Shape", mask)), mask)


def _neighbours(g: GraphBuilder, numbers: Value, needed: Value, radius: int, sides: Value) -> Value:
    """For each needed cell, the rows of the cells in its window. Filler rows follow."""
    border = [0, 0, radius, radius] * 2
    places = g.op("NonZero", g.op("Reshape", g.op("Pad", needed, border), [-1]))
    dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).astype(np.int64)
    offsets = g.op("Add", g.op("Mul", dy, g.op("Add", g.slice(sides, 1), 2 * radius)), dx)
    window = g.op("Add", g.op("Reshape", _filled_up(g, places), [-1, 1]), offsets)
    return g.op("Gather", g.op("Reshape", g.op("Pad", numbers, border), [-1]), window)


def _filled_up(g: GraphBuilder, places: Value) -> Value:
    """Repeats the last place up to a round count, as OpenVINO makes new kernels for each count."""
    last = g.op("Sub", g.sides(places, 1), 1)
    short = g.op("Sub", _ROUND_ROWS - 1, g.op("Mod", last, _ROUND_ROWS))
    return g.op("Pad", places, g.concat([0, 0, 0], short), mode="edge")


def _rows_at(g: GraphBuilder, table: Value, numbers: Value) -> Value:
    """Gathers rows by number. Row 0 is zeros, which is what a convolution's padding holds."""
    return g.op("Gather", g.op("Pad", table, [1, 0, 0, 0]), numbers)
