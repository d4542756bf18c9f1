"""Each pass, on the smallest graph that has its pattern: it applies, and changes no answer."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest

from boxcar.compiler.passes.chain_pools import ChainPools
from boxcar.compiler.passes.fold_input import FoldInput
from boxcar.compiler.passes.fold_upsampling import FoldUpsampling
from boxcar.compiler.passes.free_batch import FreeBatch
from boxcar.compiler.passes.half_precision import HalfPrecision
from boxcar.compiler.passes.interleave_input import InterleaveInput
from boxcar.compiler.passes.narrow_slices import NarrowSlices
from boxcar.compiler.passes.split_convolutions import SplitConvolutions
from boxcar.compiler.passes.transpose_floats import TransposeFloats
from boxcar.compiler.passes.upsample_last import UpsampleLast
from boxcar.compiler.pipeline import edited
from boxcar.graph.builder import END, GraphBuilder
from boxcar.graph.nodes import attributes_of, constant_of
from boxcar.graph.session import Session
from boxcar.graph.tidy import forget_shapes, infer_shapes, tidy

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)


def graph_of(write):
    """`write` gets a builder and the image's planes, and returns the output."""
    pixels = ir.val("pixels", ir.DataType.UINT8, ["batch", 16, 16, 3])
    graph = ir.Graph([pixels], [], nodes=[], opset_imports={"": 13}, name="test")
    model = ir.Model(graph, ir_version=8)
    g = GraphBuilder(model)
    g.output(write(g, g.op("Transpose", g.to_float(pixels), perm=[0, 3, 1, 2])), "out")
    infer_shapes(model)
    forget_shapes(model)
    return tidy(model)


def conv(g, tensor, inputs, outputs, side=1, stride=1):
    random = np.random.default_rng(inputs + outputs)
    kernel = random.normal(0, 0.1, (outputs, inputs, side, side)).astype(np.float32)
    bias = random.normal(0, 1, outputs).astype(np.float32)
    return g.op("Conv", tensor, kernel, bias, strides=[stride] * 2, pads=[side // 2] * 4)


def answer(model, pixels=PIXELS):
    return Session(model).run({"pixels": pixels})["out"]


def after(model, *passes, tolerance=1e-3):
    changed = edited(model, passes)
    np.testing.assert_allclose(answer(changed), answer(model), atol=tolerance)
    return changed


def operators(model):
    return Counter(node.op_type for node in model.graph)


def nodes(model, kind):
    return [node for node in model.graph if node.op_type == kind]


def pyramid(g, image):
    pools = [g.op("MaxPool", image, kernel_shape=[k] * 2, pads=[k // 2] * 4) for k in (5, 9, 13)]
    return g.concat(*pools, axis=1)


def sliced_concat(g, image):
    return g.slice(g.concat(conv(g, image, 3, 4), conv(g, image, 3, 5), axis=1), 1, 3, axis=1)


def split_conv(g, image):
    summed = conv(g, image, 3, 4)
    activated = g.op("Mul", summed, g.op("Sigmoid", summed))
    return g.op("Sub", *g.op_with_outputs("Split", 2, activated, axis=1))


def upsampled(mode):
    def write(g, image):
        large = g.op("Resize", conv(g, image, 3, 4, stride=2), None, [1.0, 1, 2, 2], mode=mode)
        return conv(g, g.concat(large, conv(g, image, 3, 5), axis=1), 9, 2)

    return write


def space_to_depth(g, image):
    scaled = g.op("Div", g.op("Gather", image, [2, 1, 0], axis=1), 255.0)
    corners = [[0, 0], [1, 0], [0, 1], [1, 1]]
    parts = [g.op("Slice", scaled, start, [END, END], [2, 3], [2, 2]) for start in corners]
    return conv(g, g.concat(*parts, axis=1), 12, 4, side=3)


def test_chain_pools():
    pools = nodes(after(graph_of(pyramid), ChainPools()), "MaxPool")
    assert [attributes_of(pool)["kernel_shape"] for pool in pools] == [[5, 5]] * 3


def test_narrow_slices():
    assert operators(after(graph_of(sliced_concat), NarrowSlices()))["Conv"] == 1


def test_split_convolutions():
    counts = operators(after(graph_of(split_conv), SplitConvolutions()))
    assert (counts["Split"], counts["Conv"]) == (0, 2)


def test_upsample_last():
    assert operators(after(graph_of(upsampled("nearest")), UpsampleLast()))["Concat"] == 0


def test_upsample_last_leaves_other_resizes_alone():
    assert edited(graph_of(upsampled("cubic")), [UpsampleLast()]) is None


def test_fold_input():
    left = operators(after(graph_of(space_to_depth), FoldInput()))
    assert set(left) == {"Cast", "Transpose", "Conv", "Identity"}


def test_interleave_input():
    model = after(graph_of(space_to_depth), FoldInput(), InterleaveInput())
    assert operators(model)["Transpose"] == 0


def test_transpose_floats():
    (transpose,) = nodes(after(graph_of(pyramid), TransposeFloats()), "Transpose")
    assert transpose.inputs[0].producer().inputs[0].producer().op_type == "Relu"


def test_half_precision():
    model = after(graph_of(upsampled("nearest")), HalfPrecision(), tolerance=0.05)
    assert {constant_of(node.inputs[1]).dtype.name for node in nodes(model, "Conv")} == {"float16"}


@pytest.mark.parametrize("shape", [[1, 3, 256], [1, 3, -1]])
def test_free_batch(shape):
    fixed = graph_of(lambda g, image: g.op("Reshape", image, shape))
    alone = np.concatenate([answer(fixed, image[None]) for image in PIXELS])
    np.testing.assert_array_equal(answer(edited(fixed, [FreeBatch(1)])), alone)


@pytest.mark.parametrize("activated", [True, False])
def test_fold_upsampling_is_right_up_to_the_border(activated):
    def write(g, planes):
        random = np.random.default_rng(0)
        weights = (random.normal(0, 0.1, (3, 5, 2, 2)), random.normal(0, 9, 5))
        doubled = g.op("ConvTranspose", planes, *map(np.float32, weights), strides=[2, 2])
        summed = conv(g, doubled, 5, 4, side=3)
        return g.op("Mul", summed, g.op("Sigmoid", summed)) if activated else summed

    model = graph_of(write)
    folded = edited(model, [FoldUpsampling()])
    assert "ConvTranspose" not in {node.op_type for node in folded.graph}
    np.testing.assert_allclose(answer(folded), answer(model), atol=1e-3)
