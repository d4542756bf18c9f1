"""INT8 and BF16 builds."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper

import boxcar
from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.compiler.int8.placement import Placement
from boxcar.core import cpu_features
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import constant_of
from boxcar.repository.store import Repository

from tests.support.in_process import detect
from tests.support.project import CPU, FREE, thorough
from tests.support.scenes import IMAGE, assert_finds, write_calibration
from tests.support.tiny_models import FAMILY_MODELS, outlier_layers


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    folder = write_calibration(tmp_path_factory.mktemp("calibration"))
    (folder / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    return folder


@pytest.mark.thorough
def test_the_sensitive_layer_alone_stays_in_float(calibration, log, tmp_path):
    model = outlier_layers(tmp_path / "m.onnx", harmful=[1])
    root = boxcar.build(model, tmp_path / "r", precision="int8", calibration=calibration)
    assert "7 of 8 layers are in INT8" in log.text
    assert "5 images that it was not calibrated on" in log.text and "cut.jpg" in log.text
    manifest = Repository(root).manifest("detect", 1)
    assert (manifest.backend, manifest.precision) == ("openvino", "int8")
    has_eight_bits = "no VNNI" not in log.text
    assert manifest.agreement > (0.95 if has_eight_bits else 0.93)
    assert_finds(detect(root, IMAGE), score=0.03 if has_eight_bits else 0.06)

    log.clear()
    boxcar.build(model, root, precision="int8", calibration=calibration, max_batch=2)
    assert "Calibrating" not in log.text and Repository(root).detectors() == {"detect": 2}


@pytest.mark.thorough
def test_a_collapse_is_refused(calibration, tmp_path, monkeypatch):
    monkeypatch.setattr("boxcar.compiler.int8.search._MAX_IN_FLOAT", 0.4)
    model = outlier_layers(tmp_path / "m.onnx", harmful=range(4))
    with pytest.raises(boxcar.ModelError, match="which is a collapse"):
        boxcar.build(model, tmp_path / "r", precision="int8", calibration=calibration)
    assert not Repository(tmp_path / "r").detectors()


def test_7_bit_weights_keep_the_whole_range_of_a_depthwise_layer():
    random = np.random.default_rng(0)
    pixels = ir.val("pixels", ir.DataType.UINT8, [1, 32, 32, 3])
    model = ir.Model(ir.Graph([pixels], [], nodes=[], opset_imports={"": 13}), ir_version=8)
    g = GraphBuilder(model)
    features = g.op("Transpose", g.to_float(pixels), perm=[0, 3, 1, 2])
    kernels = {}
    for shape, group in (((8, 3, 1, 1), 1), ((8, 1, 3, 3), 8), ((8, 8, 1, 1), 1)):
        kernels[shape] = random.normal(size=shape).astype(np.float32)
        features = g.op("Conv", g.op("Relu", features), kernels[shape], group=group)
    g.output(features, "candidates", [1, 8, 30, 30])
    images = random.integers(0, 256, (4, 1, 32, 32, 3), np.uint8)
    placement = Placement(model, list(images), for_gpu=False, full_range=False)
    largest = {}
    for node in placement.graph(placement.sites).graph:
        whole = constant_of(node.inputs[0])
        if node.op_type == "DequantizeLinear" and whole is not None:
            weights = whole * constant_of(node.inputs[1]).reshape(-1, 1, 1, 1)
            assert np.abs(weights - kernels[whole.shape]).max() < 0.2
            largest[whole.shape] = np.abs(whole).max()
    assert largest[8, 1, 3, 3] == 127 and largest[8, 8, 1, 1] <= 64


@pytest.mark.parametrize("family", ["yolox", thorough("detr")])
def test_tensorrts_graph_is_signed_and_symmetric(family, calibration, tmp_path):
    settings = {"backend": "tensorrt", "precision": "int8", "calibration": calibration}
    root = boxcar.build(FAMILY_MODELS[family](tmp_path / "m.onnx"), tmp_path / "r", **settings)
    model = onnx.load(Repository(root).graph("detect", 1))
    onnx.checker.check_model(model, full_check=True)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    pairs = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert {node.input[0] in constants for node in pairs} == {True, False}
    for node in pairs:
        zero = constants[node.input[2]]
        assert zero.dtype == np.int8 and not zero.any()
    of_activations = [node for node in pairs if node.input[0] not in constants]
    assert {constants[node.input[2]].ndim for node in of_activations} == {0}
    assert tensorrt_obstacles(ir.from_proto(model)) == []


def test_bf16_is_suggested_and_never_silent(
    triton, tiny_model, calibration, log, tmp_path, monkeypatch
):
    monkeypatch.setattr(cpu_features, "cpu_flags", lambda: {"avx512_bf16"})
    root = boxcar.build(tiny_model, tmp_path, **CPU)
    with boxcar.serve(repository=root, **FREE):
        assert "can run faster with --precision bf16. " in log.text
    assert Repository(root).manifest("detect", 1).precision == "fp32"
    boxcar.build(tiny_model, root, precision="bf16")
    assert "BF16 moves boxes" in log.text
    boxcar.build(tiny_model, root, precision="bf16", calibration=calibration)
    assert Repository(root).manifest("detect", 3).agreement > 0.9
    assert_finds(detect(root, IMAGE), score=0.03, pixels=1)


@pytest.mark.thorough
@pytest.mark.skipif(not cpu_features.has_bf16(), reason="needs a CPU with BF16")
def test_bf16_computes_only_the_boxes_that_pass_and_computes_them_rightly(shared, tmp_path):
    calibration = shared / "data/calibration"
    root = boxcar.build(
        shared / "models/yolo11n.onnx", tmp_path, precision="bf16", calibration=calibration
    )
    graph = onnx.load(Repository(root).graph("detect", 1)).graph
    assert "CumSum" in {node.op_type for node in graph.node}
    assert Repository(root).manifest("detect", 1).agreement > 0.97
