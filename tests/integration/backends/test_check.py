"""The check before serving passes good engines, and stops bad ones."""

from functools import cache

import numpy as np
import pytest

import boxcar
from boxcar.backends.engines.graphs import write_in_half
from boxcar.backends.engines.reference import Reference
from boxcar.compiler.network import precision_of
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.nodes import constant_operands
from boxcar.graph.tidy import tidy

from tests.support.emulated_fp16 import emulated


def in_half(graph):
    is_fp16 = precision_of(read_built(graph)) == "fp16"
    return emulated(graph if is_fp16 else write_in_half(graph, graph.with_name("half.onnx")))


@pytest.fixture(scope="module")
def reference(trained):
    return Reference.of_graph(*trained)


@pytest.fixture(scope="module")
def run(trained):
    """Emulated FP16. It remembers its answers, as several tests ask for the same ones."""
    emulation = in_half(trained[0])
    remembered = cache(lambda data, shape: emulation(np.frombuffer(data, np.uint8).reshape(shape)))
    return lambda batch: remembered(batch.tobytes(), batch.shape).copy()


def test_fp16_passes(reference, run):
    assert 0.97 < reference.judge(run, "fp16") < 1


def test_swapped_channels_fail(reference, run):
    with pytest.raises(boxcar.ServerError, match="with the ONNX graph's, not 93%"):
        reference.judge(lambda batch: run(batch[..., ::-1]), "fp16")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_one_wrong_row_of_a_batch_fails(precision, reference, run):
    def last_row_repeats(batch):
        found = run(batch)
        found[-1] = found[max(0, len(found) - 2)]
        return found

    with pytest.raises(boxcar.ServerError, match="row 4 of a batch of 4"):
        reference.judge(last_row_repeats, precision)


@pytest.mark.thorough
def test_an_overflow_fails(shared, for_tensorrt):
    """One layer's output is scaled up and down again, which changes nothing in FP32."""
    graph, manifest = for_tensorrt(shared / "models/nano_v8.onnx", max_batch=2)
    reference = Reference.of_graph(graph, manifest)
    model = read_built(graph)
    g = GraphBuilder(model, "overflow")
    layer = [node for node in model.graph if node.op_type == "Conv" and constant_operands(node)][5]
    uses = list(layer.outputs[0].uses())
    restored = g.op("Div", g.op("Mul", layer.outputs[0], 2.0**14), 2.0**14)
    for reader, index in uses:
        reader.replace_input_with(index, restored)
    graph.write_bytes(serialised(tidy(model)))

    assert reference.judge(emulated(graph), "fp32") > 0.999
    with pytest.raises(boxcar.ServerError, match=r"overflow|with the ONNX graph's"):
        reference.judge(in_half(graph), "fp16")


@pytest.mark.thorough
def test_a_model_of_other_objects_is_judged_by_its_best_guesses(shared, for_tensorrt):
    graph, manifest = for_tensorrt(shared / "models/nano_v8.onnx", confidence=0.999, max_batch=2)
    reference, run = Reference.of_graph(graph, manifest), in_half(graph)
    assert reference.judge(run, "fp16") > 0.97
    with pytest.raises(boxcar.ServerError):
        reference.judge(lambda batch: run(batch[..., ::-1]), "fp16")


@pytest.mark.thorough
def test_wrong_masks_in_right_boxes_fail(shared, for_tensorrt):
    graph, manifest = for_tensorrt(shared / "models/yolov8n_seg.onnx", max_batch=2)
    reference, run = Reference.of_graph(graph, manifest), in_half(graph)
    assert reference.judge(run, "fp16") > 0.97

    def upside_down(batch):
        found = run(batch)
        for each in found:
            each.prototypes.planes[:] = each.prototypes.planes[:, ::-1].copy()
        return found

    with pytest.raises(boxcar.ServerError, match="with the ONNX graph's, not 93%"):
        reference.judge(upside_down, "fp16")
