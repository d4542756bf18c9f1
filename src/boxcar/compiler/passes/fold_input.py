"""Folding input scaling, channel swaps and YOLOX's space-to-depth into the first convolution.

Each of those is a pass over the whole input, and a convolution can do them all for nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from boxcar.compiler.interface import pixel_planes
from boxcar.compiler.passes.base import Pass
from boxcar.core.arrays import Array
from boxcar.graph.builder import END, GraphBuilder
from boxcar.graph.nodes import (
    attributes_of,
    constant_operands,
    operands_of,
    set_attributes,
)


class _Channel(NamedTuple):
    """One channel in terms of the image: image[source, y :: step_y, x :: step_x] * scale."""

    source: int
    y: int = 0
    x: int = 0
    step_y: int = 1
    step_x: int = 1
    scale: float = 1.0


class FoldInput(Pass):
    """Traces a rewritten graph's channels from its pixels to each convolution, and folds those."""

    def edit(self, graph: ir.Graph, g: GraphBuilder) -> bool:
        planes = pixel_planes(graph)
        if planes is None:
            return False
        views = {planes: [_Channel(source) for source in range(3)]}
        folded = False
        for node in list(graph):
            inputs = operands_of(node)
            if not inputs or inputs[0] not in views:
                continue
            if node.op_type == "Concat":
                if attributes_of(node)["axis"] == 1 and all(part in views for part in inputs):
                    views[node.outputs[0]] = [each for part in inputs for each in views[part]]
            elif (operands := constant_operands(node)) is not None:
                if node.op_type == "Conv":
                    folded |= _fold(g, node, views[inputs[0]], operands[0], planes)
                elif view := _viewed(node, views[inputs[0]], operands):
                    views[node.outputs[0]] = view
        return folded


def _viewed(node: Node, channels: list[_Channel], operands: list[Array]) -> list[_Channel]:
    """The channels of a node's output. Empty if it does more than pick and scale them."""
    attributes = attributes_of(node)
    if node.op_type == "Identity" or attributes.get("to") == DataType.FLOAT:
        return channels
    if node.op_type == "Gather" and attributes.get("axis") == 1 and operands[0].ndim == 1:
        return [channels[index] for index in operands[0]]
    if node.op_type in ("Mul", "Div") and operands[0].ndim <= 4:
        by_channel = operands[0].shape[-3:] == (len(channels), 1, 1)
        if operands[0].size == (len(channels) if by_channel else 1):
            factors = np.resize(operands[0], len(channels)).astype(float)
            factors = factors if node.op_type == "Mul" else 1 / factors
            return [c._replace(scale=c.scale * f) for c, f in zip(channels, factors, strict=True)]
    if node.op_type == "Slice" and len(operands) == 4:
        for start, stop, axis, step in zip(*(part.tolist() for part in operands), strict=True):
            if axis not in (2, 3) or stop < END or not 0 <= start < step:
                return []
            channels = [
                c._replace(y=c.y + start * c.step_y, step_y=c.step_y * step)
                if axis == 2
                else c._replace(x=c.x + start * c.step_x, step_x=c.step_x * step)
                for c in channels
            ]
        return channels
    return []


def _fold(
    g: GraphBuilder, conv: Node, channels: list[_Channel], kernel: Array, planes: Value
) -> bool:
    attributes = attributes_of(conv)
    steps = {(channel.step_y, channel.step_x) for channel in channels}
    plain = attributes.get("group", 1) == 1 and set(attributes.get("dilations", [1])) == {1}
    if len(steps) > 1 or not plain or attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    step_y, step_x = steps.pop()
    filters, _, rows, columns = kernel.shape
    folded = np.zeros((filters, 3, rows * step_y, columns * step_x))
    for index, channel in enumerate(channels):
        folded[:, channel.source, channel.y :: step_y, channel.x :: step_x] += (
            kernel[:, index] * channel.scale
        )
    strides = np.multiply(attributes.get("strides", [1, 1]), [step_y, step_x])
    pads = np.multiply(attributes.get("pads", [0] * 4), [step_y, step_x] * 2)
    conv.replace_input_with(0, planes)
    conv.replace_input_with(1, g.constant(folded.astype(kernel.dtype)))
    set_attributes(conv, strides=strides.tolist(), pads=pads.tolist())
    return True
