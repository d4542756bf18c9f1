"""Moving convolutions across splits and upsampling, which on a CPU are copies of whole tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from boxcar.core.arrays import Array
from boxcar.families.graph import Graph, attributes_of, constants_of
from boxcar.repository.surgery import ELEMENTWISE


def save_copies(model: onnx.ModelProto, export: onnx.ModelProto) -> bool:
    """Leaves the replaced nodes in the graph, unread. `export` tells the tensors' shapes."""
    if not any(node.op_type in ("Split", "Resize") for node in model.graph.node):
        return False
    inferred = onnx.shape_inference.infer_shapes(export, data_prop=True).graph.value_info
    shapes = {value.name: value.type.tensor_type.shape.dim for value in inferred}
    channels = {name: dims[1].dim_value for name, dims in shapes.items() if len(dims) == 4}
    editor = _Editor(model, channels)
    changed = False
    # Splits go first: their halves may then be convolutions of something upsampled.
    for kind, edit in (("Split", editor.convolve_halves), ("Conv", editor.upsample_last)):
        editor.index()
        for node in [node for node in model.graph.node if node.op_type == kind]:
            changed |= edit(node)
    return changed


class _Editor:
    def __init__(self, model: onnx.ModelProto, channels: Mapping[str, int]) -> None:
        self._model, self._channels = model, channels
        self._g = Graph(model, "boxcar/copies")

    def index(self) -> None:
        graph = self._model.graph
        self._constants = constants_of(graph)
        self._makers = {name: node for node in graph.node for name in node.output}
        self._reads = Counter(name for node in graph.node for name in node.input)

    def convolve_halves(self, split: onnx.NodeProto) -> bool:
        """A convolution whose activated output is split becomes one for each part."""
        chain = self._activated_conv(split.input[0])
        sizes = [self._channels.get(name, 0) for name in split.output]
        if not (chain and all(sizes) and attributes_of(split).get("axis") == 1):
            return False
        conv, *activation = chain
        weights = self._weights(conv)
        for index, (start, stop) in enumerate(pairwise([0, *accumulate(sizes)])):
            part = (array[start:stop] for array in weights)
            names = {
                conv.output[0]: self._g.op("Conv", conv.input[0], *part, **attributes_of(conv))
            }
            for node in activation:
                inputs = (names[name] for name in node.input)
                names[node.output[0]] = self._g.op(node.op_type, *inputs, **attributes_of(node))
            self._replace(split, index, names[split.input[0]])
        return True

    def upsample_last(self, conv: onnx.NodeProto) -> bool:
        """A 1×1 convolution takes its upsampled channels while they are still small."""
        concat, weights = self._makers.get(conv.input[0]), self._weights(conv)
        if not (concat and weights and concat.op_type == "Concat" and len(concat.input) == 2):
            return False
        resize, other = self._makers.get(concat.input[0]), concat.input[1]
        kernel, attributes = weights[0], attributes_of(conv)
        count = kernel.shape[1] - self._channels.get(other, kernel.shape[1])
        if not (
            resize
            and resize.op_type == "Resize"
            and len(resize.input) == 3  # by scales, which suit any number of channels
            and attributes_of(resize).get("mode", b"nearest") == b"nearest"
            and attributes_of(concat)["axis"] == 1
            and 0 < count < kernel.shape[1]
            and kernel.shape[2:] == (1, 1)
            and set(attributes.get("strides", [1])) == {1}
            and not any(attributes.get("pads", []))
        ):
            return False
        g = self._g
        small = g.op("Conv", resize.input[0], np.ascontiguousarray(kernel[:, :count]))
        enlarged = g.op("Resize", small, *resize.input[1:], **attributes_of(resize))
        rest = g.op("Conv", other, np.ascontiguousarray(kernel[:, count:]), *weights[1:])
        self._replace(conv, 0, g.op("Add", rest, enlarged))
        return True

    def _activated_conv(self, tensor: str) -> list[onnx.NodeProto]:
        """The convolution and activation that make `tensor`, if they serve nothing else."""
        chain: list[onnx.NodeProto] = []
        node = self._makers.get(tensor)
        while node and node.op_type in ELEMENTWISE and node.input:
            chain.insert(0, node)
            node = self._makers.get(node.input[-1])
        if node is None or not self._weights(node):
            return []
        made = [each.output[0] for each in (node, *chain)]
        read = [name for each in chain for name in each.input]
        private = set(read) <= set(made) and sum(self._reads[n] for n in made) == len(read) + 1
        return [node, *chain] if private else []

    def _weights(self, node: onnx.NodeProto) -> list[Array]:
        """The kernel and any bias of an ungrouped float convolution; else nothing."""
        if node.op_type != "Conv" or attributes_of(node).get("group", 1) != 1:
            return []
        tensors = [self._constants.get(name) for name in node.input[1:]]
        if not all(tensor and tensor.data_type == TensorProto.FLOAT for tensor in tensors):
            return []
        return [numpy_helper.to_array(tensor) for tensor in tensors if tensor]

    def _replace(self, node: onnx.NodeProto, index: int, tensor: str) -> None:
        name, node.output[index] = node.output[index], f"{node.output[index]}/unread"
        self._g.name(tensor, name)
