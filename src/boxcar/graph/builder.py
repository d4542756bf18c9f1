"""A small builder that appends operators to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from boxcar.core.arrays import Array
from boxcar.graph.nodes import opset_of

Operand = Value | float | Sequence[float] | Array
"""A value of the graph, or a constant. Python floats become float32, and ints become int64."""

END = 2**31 - 1


class GraphBuilder:
    """Appends operators to one model's graph, and names them under a prefix.

    The families' tails and the compiler's passes write all their nodes through it. It uses the
    forms of the model's own opset, so the model is never converted. New nodes go at the end of
    the graph, so call `tidy` afterwards to put them in order.
    """

    def __init__(self, model: ir.Model, prefix: str = "boxcar") -> None:
        self._graph = model.graph
        self._opset = opset_of(model)
        self._prefix = prefix
        self._numbers = count(1)

    def op(self, kind: str, *inputs: Operand | None, **attributes: Any) -> Value:
        return self.op_with_outputs(kind, 1, *inputs, **attributes)[0]

    def op_with_outputs(
        self, kind: str, outputs: int, *inputs: Operand | None, **attributes: Any
    ) -> Sequence[Value]:
        results = [ir.val(self._new_name(kind)) for _ in range(outputs)]
        operands = [None if each is None else self.constant(each) for each in inputs]
        node = ir.node(kind, operands, attributes, outputs=results, name=results[0].name)
        self._graph.append(node)
        return results

    def constant(self, value: Operand) -> Value:
        if isinstance(value, Value):
            return value
        array = np.asarray(value)
        if not isinstance(value, np.ndarray):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        constant = ir.val(self._new_name("constant"), const_value=ir.tensor(array))
        self._graph.register_initializer(constant)
        return constant

    def output(self, value: Value, name: str, dims: Sequence[int | str] | None = None) -> None:
        """Makes a float value one of the graph's outputs."""
        result = self.op("Identity", value)
        result.name, result.dtype = name, DataType.FLOAT
        result.shape = None if dims is None else ir.Shape(dims)
        self._graph.outputs.append(result)

    def cast(self, value: Value, dtype: DataType) -> Value:
        return self.op("Cast", value, to=int(dtype))

    def to_float(self, value: Value) -> Value:
        return self.cast(value, DataType.FLOAT)

    def slice(self, value: Value, start: int, stop: int = END, axis: int = -1) -> Value:
        return self.op("Slice", value, [start], [stop], [axis])

    def concat(self, *values: Operand, axis: int = -1) -> Value:
        return self.op("Concat", *values, axis=axis)

    def sides(self, value: Value, *axes: int) -> Value:
        """The lengths of these axes, as a vector."""
        return self.op("Gather", self.op("Shape", value), list(axes))

    def unsqueeze(self, value: Value, *axes: int) -> Value:
        if self._opset < 13:
            return self.op("Unsqueeze", value, axes=axes)
        return self.op("Unsqueeze", value, list(axes))

    def reduce(self, kind: str, value: Value, axis: int, keepdims: bool = False) -> Value:
        """`kind` is Max, Min or Sum."""
        if self._opset < (13 if kind == "Sum" else 18):
            return self.op(f"Reduce{kind}", value, axes=[axis], keepdims=int(keepdims))
        return self.op(f"Reduce{kind}", value, [axis], keepdims=int(keepdims))

    def top_k(self, scores: Value, how_many: int) -> tuple[Value, Value]:
        best, indices = self.op_with_outputs("TopK", 2, scores, [how_many], axis=-1)
        return best, indices

    def count_to(self, length: Value) -> Value:
        """0, 1, 2, ... as floats, for a vector that holds one length."""
        return self.to_float(self.op("Range", 0, self.op("Gather", length, 0), 1))

    def _new_name(self, kind: str) -> str:
        names = (f"{self._prefix}/{kind}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._graph.initializers)
