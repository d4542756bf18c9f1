"""Running an FP16 graph as a GPU would, on a CPU, whose runtimes keep FP32 between layers."""

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir import DataType

from boxcar.core.candidates import candidates_in
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.tidy import forget_shapes, infer_shapes, tidy


def emulated(graph):
    """A function from pixels to candidates. Each FP16 value is computed in FP32, then rounded."""
    model = read_built(graph)
    infer_shapes(model)
    g = GraphBuilder(model, "emulated")
    for node in list(model.graph):
        for value in node.outputs:
            if value.dtype == DataType.FLOAT16 and node.op_type != "Constant":
                uses = list(value.uses())
                rounded = g.to_float(g.cast(value, DataType.FLOAT16))
                for reader, index in uses:
                    reader.replace_input_with(index, rounded)
        for name, attribute in list(node.attributes.items()):
            if name == "to" and attribute.value == DataType.FLOAT16:
                node.attributes.add(ir.AttrInt64("to", DataType.FLOAT))
            elif attribute.type == ir.AttributeType.TENSOR:
                node.attributes.add(ir.AttrTensor(name, _widened(attribute.value)))
    for weights in model.graph.initializers.values():
        weights.const_value = _widened(weights.const_value)
        weights.dtype = weights.const_value.dtype
    forget_shapes(model)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(serialised(tidy(model)), options)
    names = [output.name for output in session.get_outputs()]

    def run(pixels):
        outputs = zip(names, session.run(None, {"pixels": pixels}), strict=True)
        return candidates_in(dict(outputs), pixels)

    return run


def _widened(tensor):
    if tensor.dtype != DataType.FLOAT16:
        return tensor
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)
