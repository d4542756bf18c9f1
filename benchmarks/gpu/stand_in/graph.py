"""Running a YOLO detector's ONNX graph with PyTorch. It has only those graphs' operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto, numpy_helper
from torch.nn import functional

from boxcar.core.arrays import Array

Tensor = Any
_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}
# These operators' inputs after the first are sizes or axes, which PyTorch takes as numbers.
_TAKE_NUMBERS = {"CumSum", "Expand", "Reshape", "Resize", "Slice", "Split", "TopK", "Unsqueeze"}


def _conv(x: Tensor, weights: Tensor, bias: Tensor = None, **given: Any) -> Tensor:
    strides, padding = given.get("strides", 1), given.get("pads", [0, 0])[:2]
    dilations, groups = given.get("dilations", 1), given.get("group", 1)
    return functional.conv2d(x, weights, bias, strides, padding, dilations, groups)


def _cumulative_sum(x: Tensor, axis: int, exclusive: int = 0) -> Tensor:
    return x.cumsum(axis) - x if exclusive else x.cumsum(axis)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return x.div(y, rounding_mode=None if x.is_floating_point() else "trunc")


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    index = (*[slice(None)] * (axis % x.ndim), indices)
    return x[index]


def _reshape(x: Tensor, shape: list[int], allowzero: int = 0) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def _slice(x: Tensor, starts: list[int], ends: list[int], axes: list[int]) -> Tensor:
    index = [slice(None)] * x.ndim
    for start, end, axis in zip(starts, ends, axes, strict=True):
        index[axis] = slice(start, end)
    return x[tuple(index)]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "ArgMax": lambda x, axis, keepdims=1: x.argmax(axis, bool(keepdims)),
    "Cast": lambda x, to: x.to(_TYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value: value.reshape(()).expand(shape.tolist()),
    "Conv": _conv,
    "CumSum": _cumulative_sum,
    "Div": _divide,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis: x.gather(axis, indices),
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, pads: functional.max_pool2d(x, kernel_shape, 1, pads[:2]),
    "Mul": torch.mul,
    "Range": lambda start, end, step: torch.arange(start, end, step, dtype=start.dtype),
    "Reshape": _reshape,
    "Resize": lambda x, _, scales, **__: functional.interpolate(x, scale_factor=scales[2:]),
    "Shape": lambda x: torch.tensor(x.shape),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Split": lambda x, sizes, axis: x.split(sizes, axis),
    "Sub": torch.sub,
    "TopK": lambda x, count, axis: x.topk(count[0], axis),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(*axes),
}


class Graph:
    """An ONNX graph of one input, which is recorded as a CUDA graph for each shape of that input.

    What depends only on weights and shapes is computed on the CPU before the recording. A call then
    costs one copy to the GPU, one launch and one copy back, as it does with a TensorRT engine.
    """

    def __init__(self, path: str, device: str) -> None:
        graph, self._device = onnx.load(path).graph, torch.device(device)
        self._input, self._nodes, self.outputs = graph.input[0].name, graph.node, graph.output
        self._weights = {each.name: _tensor(each) for each in graph.initializer}
        self._last_reader = {name: node.output[0] for node in self._nodes for name in node.input}
        self._pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None
        """The GPU memory that the recordings share, as they never run at once."""
        self._recordings: dict[tuple[int, ...], tuple[Tensor, Callable[[], list[Tensor]]]] = {}
        self._in_use: list[dict[str, Tensor]] = []
        """The constants on the GPU. A recording reads them, but does not keep them alive."""

    def __call__(self, array: Array) -> list[Array]:
        given = torch.from_numpy(array)
        if array.shape not in self._recordings:
            buffer = given.to(self._device, copy=True)
            self._recordings[array.shape] = buffer, self._record(buffer)
        buffer, replay = self._recordings[array.shape]
        buffer.copy_(given)
        return [each.cpu().numpy() for each in replay()]

    def _record(self, buffer: Tensor) -> Callable[[], list[Tensor]]:
        constants = dict(self._weights)
        on_device: dict[str, Tensor] = {}

        def run() -> list[Tensor]:
            return self._run(buffer, constants, on_device)

        if self._device.type != "cuda":
            return run
        run()  # a recording cannot copy from the CPU, so this puts the constants on the GPU
        recording = torch.cuda.CUDAGraph()
        with torch.cuda.graph(recording, self._pool):
            outputs = run()

        def replay() -> list[Tensor]:
            recording.replay()
            return outputs

        self._in_use.append(on_device)
        return replay

    def _run(
        self, buffer: Tensor, constants: dict[str, Tensor], on_device: dict[str, Tensor]
    ) -> list[Tensor]:
        """Runs every node. It adds to `constants`, and to their copies in `on_device`."""
        values = {self._input: buffer}

        def value(name: str) -> Tensor:
            if name in constants and name not in on_device:
                on_device[name] = _channels_last(constants[name].to(self._device))
            return on_device[name] if name in constants else values[name]

        for node in self._nodes:
            is_constant = all(name in constants for name in node.input if name)
            read = constants.__getitem__ if is_constant else value
            if node.op_type in _TAKE_NUMBERS:
                numbers = [constants[name].tolist() if name else None for name in node.input[1:]]
                inputs = [read(node.input[0]), *numbers]
            else:
                inputs = [read(name) for name in node.input]
            results = constants if is_constant or node.op_type == "Shape" else values
            results.update(zip(node.output, _apply(node, inputs), strict=True))
            for name in node.input:
                if self._last_reader[name] == node.output[0]:
                    values.pop(name, None)
        return [values[each.name] for each in self.outputs]


def _apply(node: onnx.NodeProto, inputs: Sequence[Any]) -> Sequence[Tensor]:
    attributes = {
        each.name: _tensor(each.t) if each.HasField("t") else onnx.helper.get_attribute_value(each)
        for each in node.attribute
    }
    result = _OPERATORS[node.op_type](*inputs, **attributes)
    return result if isinstance(result, tuple) else [result]


def _tensor(stored: TensorProto) -> Tensor:
    return torch.from_numpy(numpy_helper.to_array(stored).copy())


def _channels_last(tensor: Tensor) -> Tensor:
    """The layout in which cuDNN is fastest."""
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
