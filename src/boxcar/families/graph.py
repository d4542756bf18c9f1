"""A small builder that appends operators to an ONNX graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boxcar.core.arrays import Array

Operand = str | float | Sequence[float] | Array
"""A tensor's name, or a constant: Python floats become float32, and ints int64."""

END = 2**31 - 1


class Graph:
    """Writes operators as the model's own opset spells them, so the model is never converted."""

    def __init__(self, model: onnx.ModelProto, prefix: str = "boxcar") -> None:
        self._graph = model.graph
        self._opset = opset_of(model)
        self._prefix = prefix
        self._count = 0

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self._node(kind, inputs, 1, attributes)[0]

    def constant(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if not isinstance(value, np.ndarray):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = self._new_name("constant")
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def name(self, tensor: str, name: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [tensor], [name], self._new_name("")))

    def to_float(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=TensorProto.FLOAT)

    def slice(self, tensor: str, start: int, stop: int = END, axis: int = -1) -> str:
        return self.op("Slice", tensor, [start], [stop], [axis])

    def concat(self, *tensors: Operand, axis: int = -1) -> str:
        return self.op("Concat", *tensors, axis=axis)

    def sides(self, tensor: str, *axes: int) -> str:
        """The lengths of these axes, as a vector."""
        return self.op("Gather", self.op("Shape", tensor), list(axes))

    def unsqueeze(self, tensor: str, *axes: int) -> str:
        if self._opset < 13:
            return self.op("Unsqueeze", tensor, axes=axes)
        return self.op("Unsqueeze", tensor, list(axes))

    def reduce_max(self, tensor: str, axis: int) -> str:
        if self._opset < 18:
            return self.op("ReduceMax", tensor, axes=[axis], keepdims=0)
        return self.op("ReduceMax", tensor, [axis], keepdims=0)

    def top_k(self, scores: str, count: int) -> tuple[str, str]:
        values, indices = self._node("TopK", (scores, [count]), 2, {"axis": -1})
        return values, indices

    def count_to(self, length: str) -> str:
        """0, 1, 2, ... as floats, for a vector that holds one length."""
        return self.to_float(self.op("Range", 0, self.op("Gather", length, 0), 1))

    def _node(
        self, kind: str, inputs: Sequence[Operand], outputs: int, attributes: dict[str, Any]
    ) -> list[str]:
        names = [self._new_name(kind) for _ in range(outputs)]
        operands = [self.constant(value) for value in inputs]
        self._graph.node.append(helper.make_node(kind, operands, names, names[0], **attributes))
        return names

    def _new_name(self, kind: str) -> str:
        self._count += 1
        return f"{self._prefix}/{kind}_{self._count}"


def opset_of(model: onnx.ModelProto) -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    return next(versions, 0)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node, those inside If and Loop bodies too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def constants_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            is_tensor = isinstance(value, onnx.TensorProto)
            constants[node.output[0]] = (
                value if is_tensor else numpy_helper.from_array(np.array(value))
            )
    return constants
