"""What in a graph would stop TensorRT, by the operator table of onnx-tensorrt for TensorRT 10."""

import onnx_ir as ir

from boxcar.graph.nodes import attributes_of, constant_of

_MAX_TOP_K = 3840
_SUPPORTED_OPERATORS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
    DeformConv DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike
    Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool
    GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax
    Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean
    MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad
    Pow QuantizeLinear RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence
    RoiAlign Round Scan Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh
    Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh
    ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
# Their outputs' sizes depend on the data. The table has them, but TensorRT for RTX refuses them.
_DATA_DEPENDENT = {"NonMaxSuppression", "NonZero"}
_SUPPORTED = frozenset(_SUPPORTED_OPERATORS.split()) - _DATA_DEPENDENT


def tensorrt_obstacles(model: ir.Model) -> list[str]:
    obstacles = set()
    for node in model.graph.all_nodes():
        if node.domain not in ("", "ai.onnx") or node.op_type not in _SUPPORTED:
            obstacles.add(f"the operator {'.'.join(filter(None, (node.domain, node.op_type)))}")
        elif node.op_type == "TopK" and (count := constant_of(node.inputs[1])) is not None:
            if count.max() > _MAX_TOP_K:
                obstacles.add(f"a TopK of more than {_MAX_TOP_K}")
        elif node.op_type == "Cast" and attributes_of(node)["to"] == ir.DataType.UINT8:
            if any(reader.op_type != "Cast" for reader in node.successors()):
                obstacles.add("a UINT8 tensor inside the graph")
        elif node.op_type == "Resize" and attributes_of(node).get("antialias"):
            obstacles.add("an antialiased Resize")
    return sorted(obstacles)
