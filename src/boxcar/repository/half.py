"""A graph's network in FP16, with its input and its box arithmetic left in FP32.

TensorRT 11 takes precision from the graph alone. FP16 would round a box at 1000 pixels to the
nearest half, so whatever comes after the last convolution or matrix product stays as it is.
"""

import onnx
from onnx import TensorProto

from boxcar.core.contract import PIXELS
from boxcar.families.graph import attributes_of
from boxcar.repository.surgery import drop_unused

_HEAVY = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")


def in_half_precision(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    if any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer):
        return model  # its exporter has chosen already
    converted = onnx.ModelProto()
    converted.CopyFrom(model)
    network: set[str] = set()
    kept = []
    for index, node in reversed(list(enumerate(converted.graph.node))):
        node.name = f"{node.op_type}_{index}"  # the converter goes by names, which may repeat
        in_network = node.op_type in _HEAVY or not network.isdisjoint(node.output)
        if in_network:
            network.update(node.input)
        if not in_network or PIXELS in node.input:
            kept.append(node.name)
    blocked = [kind for kind in DEFAULT_OP_BLOCK_LIST if kind != "Resize"]
    converted = convert_float_to_float16(
        converted, keep_io_types=True, op_block_list=blocked, node_block_list=kept
    )
    _skip_round_trips(converted.graph)
    OnnxModel.graph_topological_sort(converted.graph)
    return converted


def _skip_round_trips(graph: onnx.GraphProto) -> None:
    """The converter casts down and up again between any two FP32 operators, losing the digits."""

    def casts(to: int, suffix: str) -> dict[str, str]:
        return {
            node.output[0]: node.input[0]
            for node in graph.node
            if node.op_type == "Cast" and attributes_of(node)["to"] == to and suffix in node.name
        }

    down, up = casts(TensorProto.FLOAT16, "_output_cast"), casts(TensorProto.FLOAT, "_cast")
    originals = {name: down[half] for name, half in up.items() if half in down}
    outputs = {value.name for value in graph.output}
    for node in graph.node:
        if node.output[0] in outputs & originals.keys():
            node.input[0] = originals[node.output[0]]
        node.input[:] = [originals.get(name, name) for name in node.input]
    graph.ClearField("value_info")
    drop_unused(graph)
