"""Refusing an export whose outputs are quantised too coarsely to hold a score."""

import onnx_ir as ir

from boxcar.core.errors import ModelError
from boxcar.graph.nodes import constant_of, source_of

_MAX_STEP = 0.25
_KEEP_VALUES = ("Identity", "Cast", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice")


def check_can_hold_scores(model: ir.Model) -> None:
    """Quantisers give boxes in pixels and scores one scale, if they are joined in one tensor."""
    step = min(map(_step_of, model.graph.outputs), default=0)
    if step > _MAX_STEP:
        raise ModelError(
            f"its output is quantised in steps of {step:.3g}, so scores from 0 to 1 are lost, and "
            "it can never find anything. Boxes and scores share one INT8 scale. Serve the float "
            "export with --precision int8, or quantise it again with its head left in float."
        )


def _step_of(value: ir.Value) -> float:
    """0 for a value that is not quantised."""
    node = value.producer()
    while node and node.op_type in _KEEP_VALUES:
        node = source_of(node).producer()
    if node is None or node.op_type != "DequantizeLinear":
        return 0
    scale = constant_of(node.inputs[1])
    return 0 if scale is None else float(scale.min())
