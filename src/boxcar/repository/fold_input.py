"""Folding input scaling, channel swaps and YOLOX's space-to-depth into the first convolution.

Each of those is a pass over the whole input, and a convolution can do them all for nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from boxcar.core.arrays import Array
from boxcar.families.graph import END, Graph, attributes_of, constants_of


class _Channel(NamedTuple):
    """image[source, y :: step_y, x :: step_x] * scale"""

    source: int
    y: int = 0
    x: int = 0
    step_y: int = 1
    step_x: int = 1
    scale: float = 1.0


def fold_input(model: onnx.ModelProto, planes: str, interleaved: str | None) -> bool:
    """`planes` is the image as float [B, 3, H, W]. Anything not understood is left as it is.

    Given `interleaved`, the same as [B, 1, H, W * 3], the convolution does the transpose as well.
    """
    constants = constants_of(model.graph)
    g = Graph(model, "boxcar/stem")
    views = {planes: [_Channel(source) for source in range(3)]}
    folded = False
    for node in model.graph.node:
        if not node.input or node.input[0] not in views:
            continue
        if node.op_type == "Concat":
            if attributes_of(node)["axis"] == 1 and all(name in views for name in node.input):
                views[node.output[0]] = [channel for name in node.input for channel in views[name]]
        elif all(name in constants for name in node.input[1:]):
            operands = [numpy_helper.to_array(constants[name]) for name in node.input[1:]]
            if node.op_type == "Conv":
                folded |= _fold(g, node, views[node.input[0]], operands[0], planes, interleaved)
            elif view := _viewed(node, views[node.input[0]], operands):
                views[node.output[0]] = view
    return folded


def _viewed(
    node: onnx.NodeProto, channels: list[_Channel], operands: list[Array]
) -> list[_Channel]:
    attributes = attributes_of(node)
    if node.op_type == "Identity" or attributes.get("to") == onnx.TensorProto.FLOAT:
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
    g: Graph,
    conv: onnx.NodeProto,
    channels: list[_Channel],
    kernel: Array,
    planes: str,
    interleaved: str | None,
) -> bool:
    attributes = attributes_of(conv)
    steps = {(channel.step_y, channel.step_x) for channel in channels}
    plain = attributes.get("group", 1) == 1 and set(attributes.get("dilations", [1])) == {1}
    if len(steps) > 1 or not plain or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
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
    if interleaved:
        folded = folded.transpose(0, 2, 3, 1).reshape(filters, 1, rows * step_y, -1)
        strides, pads = strides * [1, 3], pads * [1, 3, 1, 3]
    conv.input[0], conv.input[1] = interleaved or planes, g.constant(folded.astype(kernel.dtype))
    conv.ClearField("attribute")
    for name, values in (("strides", strides), ("pads", pads)):
        conv.attribute.append(onnx.helper.make_attribute(name, values.tolist()))
    return True
