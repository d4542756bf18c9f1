"""The input end of the one detector interface: from UINT8 pixels to what an export takes."""

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from boxcar.families.analysis import Analysis
from boxcar.families.inputs import LUMA, MASK
from boxcar.graph.builder import GraphBuilder

TO_PLANES = [0, 3, 1, 2]
_MOVES = ("Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Gather", "Split")


def float_pixels(graph: ir.Graph) -> Value:
    """A rewritten graph's pixels as floats, [B, H, W, 3]. Only this Cast reads its input."""
    (cast,) = graph.inputs[0].consumers()
    return cast.outputs[0]


def pixel_planes(graph: ir.Graph) -> Value | None:
    """The float pixels as [B, 3, H, W]. None for an export that takes its channels last."""
    for node in float_pixels(graph).consumers():
        if node.op_type == "Transpose" and node.attributes.get_ints("perm") == tuple(TO_PLANES):
            return node.outputs[0]
    return None


def export_inputs(
    g: GraphBuilder, analysis: Analysis, image: Value, batch: Value, size: Value
) -> dict[str, Value]:
    """The export's inputs by name, computed from float pixels. Mirrors `Inputs.feed`."""
    inputs, recipe = analysis.inputs, analysis.recipe
    channel_axis = 3 if inputs.channels_last else 1
    if inputs.is_grey:
        grey = g.op("Floor", g.op("Add", g.reduce("Sum", g.op("Mul", image, LUMA), 3), 0.5))
        image = g.unsqueeze(grey, channel_axis)
    elif not inputs.channels_last:
        image = g.op("Transpose", image, perm=TO_PLANES)
    if recipe.channel_order == "bgr":
        image = g.op("Gather", image, [2, 1, 0], axis=channel_axis)
    for operator, levels, neutral in (("Sub", recipe.mean, 0), ("Div", recipe.std, 1)):
        if len(set(levels)) > 1:
            shape = [3 if axis == channel_axis else 1 for axis in range(4)]
            image = g.op(operator, image, np.array(levels, np.float32).reshape(shape))
        elif levels[0] != neutral:
            image = g.op(operator, image, float(levels[0]))

    feeds = {inputs.image: image if inputs.has_batch_axis else g.op("Gather", image, 0)}
    for port in inputs.others:
        if port.name == MASK:
            height = [port.dims[1]] if port.dims[1] else g.slice(size, 1, 2)
            width = [port.dims[2]] if port.dims[2] else g.slice(size, 0, 1)
            feeds[port] = g.op("Expand", 1.0, g.concat(batch, height, width))
        else:
            feeds[port] = g.op("Expand", size, g.concat(batch, [2]))
    types = {port: ir.DataType.from_numpy(port.dtype) for port in feeds}
    ports = {value.name: value for value in analysis.model.graph.inputs}
    if inputs.takes_bytes and _is_only_cast(ports[inputs.image.name]):
        types[inputs.image] = ir.DataType.FLOAT  # TensorRT has no UINT8 inside a graph
    return {port.name: g.cast(value, types[port]) for port, value in feeds.items()}


def _is_only_cast(value: Value) -> bool:
    """Whether a tensor is cast before anything computes with it, so that any type will do."""
    return all(
        node.op_type in ("Cast", "Shape")
        or (node.op_type in _MOVES and all(map(_is_only_cast, node.outputs)))
        for node in value.consumers()
    )
