"""The FP16 form of each graph."""

import numpy as np
import onnx
import pytest

from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.compiler.passes.half_precision import HalfPrecision
from boxcar.compiler.pipeline import edited
from boxcar.compiler.verify import FP16, agrees, canvas
from boxcar.families.trial_picture import trial_picture
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.nodes import constant_of
from boxcar.graph.session import Session

from tests.support import tiny_models as tiny

pytestmark = pytest.mark.thorough


def assert_sound_in_half(graph, manifest, photo=None):
    full = read_built(graph)
    half = edited(full, [HalfPrecision()])
    onnx.checker.check_model(serialised(half), full_check=True)
    assert tensorrt_obstacles(half) == tensorrt_obstacles(full)
    kernels = {constant_of(node.inputs[1]).dtype for node in half.graph if node.op_type == "Conv"}
    assert kernels == {np.dtype(np.float16)}
    pixels = canvas(manifest.resize, photo=photo)[None]
    found, expected = (Session(each).candidates(pixels)[0] for each in (half, full))
    assert agrees(found, expected, FP16)
    return found.rows


@pytest.mark.parametrize("family", tiny.FAMILY_MODELS)
def test_every_familys_graph(family, for_tensorrt, tmp_path):
    built = for_tensorrt(tiny.FAMILY_MODELS[family](tmp_path / "m.onnx"))
    assert_sound_in_half(*built, trial_picture(128, 128, 1))


@pytest.mark.parametrize("name", ["nano_v8.onnx", "yolox_nano.onnx", None])
def test_trained_graphs_keep_their_boxes_in_fp32(name, shared, for_tensorrt):
    model, size = (shared / "models" / name, None) if name else (None, 256)
    boxes = assert_sound_in_half(*for_tensorrt(model, size=size))[:, :4]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert np.median(np.abs(centres - centres.astype(np.float16))) > 1e-3
