"""INT8 graphs give the sums that they state. Only an x86 CPU without VNNI can get them wrong."""

import numpy as np
import onnx_ir as ir
import pytest

from boxcar.core import cpu_features
from boxcar.core.contract import CANDIDATES, PIXELS
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import serialised
from boxcar.steps.runtimes.openvino import OpenVino
from boxcar.steps.runtimes.registry import RUNTIMES

WHITE = np.full((1, 8, 8, 3), 255, np.uint8)


def convolution(weight, stored=np.int8):
    """A quantised convolution that gives 27 * 255 * weight / 16384 on white."""
    pixels = ir.val(PIXELS, ir.DataType.UINT8, WHITE.shape)
    model = ir.Model(ir.Graph([pixels], [], nodes=[], opset_imports={"": 13}), ir_version=8)
    g = GraphBuilder(model)
    unsigned = np.array(0.5, np.float32), np.zeros((), np.uint8)
    signed = np.array(1 / 8192, np.float32), np.zeros((), np.int8)

    def rounded(tensor, grid):
        return g.op("DequantizeLinear", g.op("QuantizeLinear", tensor, *grid), *grid)

    kernel = np.full((16, 3, 3, 3), weight, stored)
    if stored is np.int8:
        kernel = g.op("DequantizeLinear", kernel, *signed)
    else:
        kernel = rounded(kernel / 8192, signed)
    planes = rounded(g.op("Transpose", g.to_float(pixels), perm=[0, 3, 1, 2]), unsigned)
    g.output(rounded(g.op("Conv", planes, kernel), unsigned), CANDIDATES, [1, 16, 6, 6])
    return serialised(model)


@pytest.mark.parametrize("library", RUNTIMES)
@pytest.mark.parametrize("stored", [np.int8, np.float32])
@pytest.mark.parametrize(("weight", "expected"), [(127, 53.5), (64, 27)])
def test_large_weights_do_not_overflow(library, stored, weight, expected):
    found = RUNTIMES[library](convolution(weight, stored), 1)(WHITE)[CANDIDATES]
    assert np.unique(found).tolist() == [expected]


@pytest.mark.skipif(not cpu_features.cpu_flags(), reason="needs an x86 CPU")
@pytest.mark.parametrize(
    ("flags", "weight", "in_integers"),
    [({"avx2"}, 64, True), ({"avx2"}, -128, False), ({"avx2", "avx_vnni"}, 127, True)],
)
def test_openvino_leaves_integers_only_where_they_could_overflow(
    flags, weight, in_integers, monkeypatch
):
    monkeypatch.setattr(cpu_features, "cpu_flags", lambda: flags)
    running = OpenVino(convolution(weight), 1).for_any_shape()._model.get_runtime_model()
    layers = {each.rt_info["layerType"].astype(str): each.rt_info for each in running.get_ops()}
    assert (layers["Convolution"]["runtimePrecision"].astype(str) == "u8") == in_integers
