"""Reading a graph's nodes and values as plain Python."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from boxcar.core.arrays import Array

ELEMENTWISE = ("Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Mish")

_KEEP_VALUES = (
    "Identity",
    "Cast",
    "Transpose",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Slice",
)


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("") or model.opset_imports.get("ai.onnx", 0)


def operands_of(node: Node) -> list[Value]:
    """A node's inputs, without the optional ones that are left out."""
    return [value for value in node.inputs if value is not None]


def source_of(node: Node) -> Value:
    """A node's first input."""
    return operands_of(node)[0]


def attributes_of(node: Node) -> dict[str, Any]:
    values = {name: attribute.value for name, attribute in node.attributes.items()}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def set_attributes(node: Node, **attributes: Any) -> None:
    """Replaces all of a node's attributes."""
    node.attributes.clear()
    for attribute in ir.convenience.convert_attributes(attributes):
        node.attributes.add(attribute)


def constant_of(value: Value | None) -> Array | None:
    """The array in an initializer or a Constant node's output. None for any other value."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def constant_operands(node: Node) -> list[Array] | None:
    """Every input after the first, such as a convolution's weights, if all are constant."""
    arrays = [constant_of(value) for value in operands_of(node)[1:]]
    constants = [array for array in arrays if array is not None]
    return constants if len(constants) == len(arrays) else None


def slice_ranges(node: Node) -> list[tuple[int, ...]]:
    """A Slice's start, stop, axis and perhaps step, by axis. Empty unless all are constant."""
    operands = constant_operands(node) or []
    if len(operands) < 3:
        return []
    return list(zip(*(operand.tolist() for operand in operands), strict=True))


def channels_of(value: Value) -> int | None:
    """The length of axis 1, where shape inference found it, for a rank of three or more."""
    if value.shape is None:
        remembered: int | None = value.meta.get("channels")
        return remembered
    length = value.shape[1] if len(value.shape) >= 3 else None
    return length if isinstance(length, int) and length > 0 else None


def rank_of(value: Value) -> int:
    """A value's number of axes, or 0 if that is not known."""
    return 0 if value.shape is None else len(value.shape)


def float_conv_weights(node: Node) -> list[Array]:
    """The kernel and any bias of an ungrouped float convolution. Empty for any other node."""
    if node.op_type != "Conv" or attributes_of(node).get("group", 1) != 1:
        return []
    weights = constant_operands(node) or []
    return weights if all(each.dtype == np.float32 for each in weights) else []


def upstream_of(values: Iterable[Value]) -> set[Node]:
    """The nodes that these values are computed by, directly or not."""
    producers = (value.producer() for value in values)
    return _reachable([node for node in producers if node is not None], Node.predecessors)


def downstream_of(values: Iterable[Value]) -> set[Node]:
    """The nodes that read these values, directly or not."""
    return _reachable([node for value in values for node in value.consumers()], Node.successors)


def _reachable(waiting: list[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found: set[Node] = set()
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting.extend(neighbours(node))
    return found


def computed_by(value: Value) -> Node | None:
    """The node that makes a value's numbers, before any that only move them."""
    node = value.producer()
    while node and node.op_type in _KEEP_VALUES:
        node = source_of(node).producer()
    return node
