"""A transformer's linear layers, as they are prepared for INT8."""

import numpy as np
import onnx_ir as ir
import pytest

from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.compiler.int8.linear_layers import is_transformer, prepare_linear_layers
from boxcar.compiler.int8.placement import Placement
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.session import Session

WIDTH = 96


def two_layers(opset=17):
    """Its tokens differ a hundredfold in size, and one of its channels is far the largest."""
    random = np.random.default_rng(0)
    pixels = ir.val("pixels", ir.DataType.UINT8, ["batch", 8, WIDTH // 3, 3])
    model = ir.Model(ir.Graph([pixels], [], nodes=[], opset_imports={"": opset}), ir_version=8)
    g = GraphBuilder(model)
    channels = np.where(np.arange(WIDTH) == 5, 40, 1).astype(np.float32)
    x = g.op("Sub", g.op("Reshape", g.to_float(pixels), [0, 8, WIDTH]), 128.0)
    x = g.op("Mul", x, np.geomspace(0.01, 1, 8, dtype=np.float32)[:, None] * channels)
    for scales in (channels, np.ones(WIDTH, np.float32)):
        weights = random.normal(0, 0.1, (WIDTH + 1, WIDTH)).astype(np.float32)
        x = g.op("Add", g.op("MatMul", x, weights[1:] / scales[:, None]), weights[0])
    g.output(x, "candidates", ["batch", 8, WIDTH])
    return model, random.integers(0, 256, (48, 1, 8, WIDTH // 3, 3), np.uint8)


def values(model, pixels):
    return Session(model).run({"pixels": pixels})["candidates"]


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("for_gpu", [False, True])
def test_in_float_they_give_the_same_values_also_for_a_batch_and_a_flat_token(opset, for_gpu):
    model, images = two_layers(opset)
    batch = np.concatenate([*images[:2], np.full_like(images[0], 128)])
    expected = values(model, batch)
    assert is_transformer(model.graph)
    layers = prepare_linear_layers(model, images, for_gpu)
    assert [each.op_type for each in layers] == ["MatMul" if for_gpu else "Conv"] * 2
    np.testing.assert_allclose(values(model, batch), expected, atol=2e-3)


@pytest.mark.parametrize("for_gpu", [False, True])
def test_in_int8_every_token_is_exact_also_if_a_silent_channel_fires(for_gpu):
    model, images = two_layers()
    images[1:, :, :, 9, 0] = 128
    expected = values(model, images[0])[0]
    layers = prepare_linear_layers(model, images[1:], for_gpu)
    placement = Placement(model, list(images[1:]), for_gpu, True, set(model.graph) - layers)
    assert len(placement.layers(placement.sites)) == 2
    quantised = placement.graph(placement.sites)
    errors = (values(quantised, images[0])[0] - expected).std(axis=1) / expected.std(axis=1)
    assert errors.min() > 0 and errors.max() < 0.05
    assert not tensorrt_obstacles(quantised)


def test_a_convolutional_detector_is_not_a_transformer(tiny_model):
    assert not is_transformer(ir.load(tiny_model).graph)
