"""Taking TensorRT's EfficientNMS plugin off a graph. No other runtime has it."""

from typing import Any

import onnx_ir as ir

from boxcar.core.errors import ModelError
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import attributes_of, operands_of
from boxcar.graph.tidy import tidy

_PLUGIN = "EfficientNMS_TRT"


def cut_nms_plugin(model: ir.Model) -> dict[str, Any] | None:
    """Makes the plugin's boxes and scores the outputs, and returns its attributes. In place."""
    plugin = next((node for node in model.graph if node.op_type == _PLUGIN), None)
    if plugin is None:
        return None
    if len(operands_of(plugin)) != 2:
        raise ModelError(
            f"its {_PLUGIN} also decodes the boxes from anchors. Export it with decoded boxes."
        )
    model.graph.outputs.clear()
    g = GraphBuilder(model, "plugin")
    for value, name in zip(operands_of(plugin), ("nms_boxes", "nms_scores"), strict=True):
        g.output(g.to_float(value), name)
    attributes = attributes_of(plugin)
    tidy(model)
    if plugin.domain:
        model.opset_imports.pop(plugin.domain, None)
    return attributes
