"""Wrapping an export in the one detector interface: UINT8 pixels in, candidates out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from boxcar.core.contract import BATCH_AXIS, CANDIDATES, PIXELS
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Backend
from boxcar.families.channels import Channels
from boxcar.families.graph import Graph
from boxcar.families.tail import Tail
from boxcar.repository import surgery
from boxcar.repository.analysis import Analysis
from boxcar.repository.fold_input import fold_input
from boxcar.repository.ports import MASK
from boxcar.repository.simplify import chain_pools


@dataclass(frozen=True)
class Rewritten:
    model: onnx.ModelProto
    resize: Resize
    candidates: int
    batches: bool
    """Whether the batch axis is dynamic."""
    free_reshapes: bool
    shortcuts: bool
    folded_input: bool
    anchor_scores: str | None


def rewrite(
    analysis: Analysis,
    resize: Resize,
    batches: bool,
    free_reshapes: bool = False,
    shortcuts: bool = False,
    cpu_runtime: Backend | None = None,
) -> Rewritten:
    """`free_reshapes` and `shortcuts` edit the export's own operators, so they need the proof."""
    model = onnx.ModelProto()
    model.CopyFrom(analysis.model)
    model.ir_version = max(model.ir_version, 4)  # older ones list every weight as an input
    graph = model.graph
    if free_reshapes:
        surgery.free_batch_axis(model, analysis.inputs.fixed_batch or 1)
    body = list(graph.node)
    g = Graph(model)
    channels = Channels(g, analysis.model if shortcuts else None)
    # Stored shapes still say batch 1, and runtimes believe them.
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)

    image = g.to_float(PIXELS)  # TensorRT allows nothing else on UINT8
    batch = g.sides(image, 0)
    size = g.sides(image, 2, 1) if resize.rectangular else g.constant([resize.width, resize.height])
    if cpu_runtime == "openvino":
        image = g.op("Relu", image)  # or it transposes the bytes, only to transpose the floats back
    planes = image if analysis.inputs.channels_last else g.op("Transpose", image, perm=[0, 3, 1, 2])
    interleaved, folded = None, False
    if cpu_runtime == "onnxruntime":  # the others' fast kernels want real channels
        interleaved = g.unsqueeze(g.op("Reshape", image, [0, 0, -1]), 1)
    for name, tensor in _feeds(g, analysis, planes, batch, size).items():
        g.name(tensor, name)
    graph.node.extend(body)
    if shortcuts:
        chain_pools(graph)
        channels.narrow_slices(graph.node)
        if not analysis.inputs.channels_last:
            folded = fold_input(model, planes, interleaved)
    tail = Tail(g, channels, batch, size, resize.rectangular)
    g.name(analysis.family.write_tail(tail), CANDIDATES)

    batch_axis = BATCH_AXIS if batches else 1
    sides = (
        ["boxcar_height", "boxcar_width"] if resize.rectangular else [resize.height, resize.width]
    )
    port = helper.make_tensor_value_info
    graph.input.append(port(PIXELS, TensorProto.UINT8, [batch_axis, *sides, 3]))
    graph.output.append(port(CANDIDATES, TensorProto.FLOAT, [batch_axis, tail.candidates, 6]))
    surgery.drop_unused(graph)
    return Rewritten(
        model,
        resize,
        tail.candidates,
        batches,
        free_reshapes,
        shortcuts,
        folded,
        tail.anchor_scores,
    )


def _feeds(g: Graph, analysis: Analysis, image: str, batch: str, size: str) -> dict[str, str]:
    """The export's inputs, computed from the pixels. Mirrors `Inputs.feed`."""
    inputs, recipe = analysis.inputs, analysis.recipe
    channels = 3 if inputs.channels_last else 1
    if recipe.channel_order == "bgr":
        image = g.op("Gather", image, [2, 1, 0], axis=channels)
    for operator, levels, neutral in (("Sub", recipe.mean, 0), ("Div", recipe.std, 1)):
        if len(set(levels)) > 1:
            shape = [3 if axis == channels else 1 for axis in range(4)]
            image = g.op(operator, image, np.array(levels, np.float32).reshape(shape))
        elif levels[0] != neutral:
            image = g.op(operator, image, float(levels[0]))

    feeds = {inputs.image: image}
    for port in inputs.others:
        if port.name == MASK:
            height = [port.dims[1]] if port.dims[1] else g.slice(size, 1, 2)
            width = [port.dims[2]] if port.dims[2] else g.slice(size, 0, 1)
            feeds[port] = g.op("Expand", 1.0, g.concat(batch, height, width))
        else:
            feeds[port] = g.op("Expand", size, g.concat(batch, [2]))
    return {
        port.name: g.op("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(port.dtype))
        for port, tensor in feeds.items()
    }
