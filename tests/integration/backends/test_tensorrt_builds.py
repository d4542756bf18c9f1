"""Real plans, from the product's own builder on TensorRT for RTX. None of them is run."""

import shutil

import onnx_ir as ir
import pytest

import boxcar
from boxcar.backends.engines.engine import engines_for
from boxcar.backends.engines.graphs import write_in_half
from boxcar.backends.engines.reference import Reference
from boxcar.backends.tensorrt.plans import build_plan
from boxcar.build.compiling import Job, compile_job
from boxcar.build.settings import BuildSettings
from boxcar.compiler.network import precision_of
from boxcar.families.second_stages.kind import HeadSettings
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.nodes import source_of
from boxcar.graph.tidy import infer_shapes, tidy

from tests.support import tiny_models as tiny
from tests.support.emulated_fp16 import emulated
from tests.support.gpu_machines import ANY_GPU
from tests.support.scenes import write_calibration
from tests.support.tiny_owl import write_owl
from tests.support.trained_stages import ALPHABET, PLATE_CHARACTERS

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("real_builder")]


def plans_of(graph, manifest, folder):
    """Builds every engine that a server might try, and gives the plans' sizes by its name."""
    sizes = {}
    for engine in engines_for("TensorRT", manifest.precision, precision_of(read_built(graph))):
        build_plan(graph, manifest.batching.max_batch, ANY_GPU, engine, folder)
        sizes[str(engine).removeprefix("TensorRT in ")] = (folder / "model.plan").stat().st_size
        (folder / "model.plan").unlink()
    return sizes


WITH_PLANS = sorted(tiny.SQUARE_FINDERS - tiny.TENSORRT_OBSTACLES.keys())


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("family", WITH_PLANS)
def test_every_family_builds(family, precision, for_tensorrt, tmp_path):
    graph, manifest = for_tensorrt(tiny.FAMILY_MODELS[family](tmp_path / "m.onnx"))
    max_batch = 1 if family == "scrfd" else 16
    assert (manifest.backend, manifest.batching.max_batch) == ("tensorrt", max_batch)
    engines = {each.precision: each for each in engines_for("TensorRT", manifest.precision, "fp32")}
    assert list(engines) == ["fp16", "fp32"]
    build_plan(graph, max_batch, ANY_GPU, engines[precision], tmp_path)
    assert (tmp_path / "model.plan").stat().st_size


@pytest.mark.parametrize("model_type", ["owlvit", "owlv2"])
def test_a_detector_with_text_prompts_builds(model_type, for_tensorrt, tmp_path):
    graph, manifest = for_tensorrt(write_owl(tmp_path / "owl", model_type), max_batch=4)
    assert (manifest.backend, manifest.batching.max_batch) == ("tensorrt", 4)
    assert list(plans_of(graph, manifest, tmp_path)) == ["FP16", "FP32"]


def test_trained_models_build(trained, tmp_path):
    graph, manifest = trained
    assert manifest.backend == "tensorrt"
    in_half_already = precision_of(read_built(graph)) == "fp16"
    assert list(plans_of(*trained, tmp_path)) == ["FP16", "FP32"][: 1 if in_half_already else 2]


@pytest.mark.parametrize(
    ("name", "obstacle"),
    [
        (None, None),  # DETR, made smaller to save minutes
        ("yolov8n_seg", None),
        ("yolo11n_pose", None),
        ("nano_obb", None),
        ("zoo/nanodet_m_320", None),
        ("zoo/picodet_s_320", None),
        ("zoo/ultraface_rfb320", None),
        ("zoo/yolov5_lite_undecoded", None),
        ("zoo/yolox_nano_legacy", None),
        ("zoo/yolo26n_int8", "ConvInteger"),
        ("zoo/yolov9n_wholebody25_post", "NonMaxSuppression"),
    ],
)
def test_other_trained_models_build_or_say_why_not(
    name, obstacle, shared, for_tensorrt, log, tmp_path
):
    model, size = (shared / f"models/{name}.onnx", None) if name else (None, 256)
    graph, manifest = for_tensorrt(model, max_batch=4, size=size)
    if obstacle:
        assert manifest.backend == "onnxruntime"
        assert f"a TensorRT plan cannot hold the operator {obstacle}" in log.text
    else:
        fastest = engines_for("TensorRT", manifest.precision, "fp32")[0]
        build_plan(graph, 4, ANY_GPU, fastest, tmp_path)
        assert (tmp_path / "model.plan").stat().st_size > 100_000


@pytest.mark.parametrize(
    ("name", "heads"),
    [
        ("text_reader", {"read": None}),
        ("slot_reader", {"read": tuple(ALPHABET)}),
        ("plate_text_and_colour", {"read": tuple(PLATE_CHARACTERS), "classify": None}),
        ("plate_colour", {"classify": None}),
        ("plate_colour", {"regress": None}),
        ("person_embedding", {"embed": None}),
    ],
)
def test_second_stages_build_and_hold_in_fp16(name, heads, shared, tmp_path):
    job = Job.of(
        shared / f"models/crops/{name}.onnx",
        BuildSettings(backend="tensorrt", max_batch=4, channel_order="bgr"),
        [HeadSettings(task, task, labels=labels) for task, labels in heads.items()],
    )
    manifest = compile_job(job, graph := tmp_path / "model.onnx")
    assert (manifest.backend, manifest.batching.max_batch) == ("tensorrt", 4)
    build_plan(graph, 4, ANY_GPU, engines_for("TensorRT", "fp16", "fp32")[0], tmp_path)
    half = emulated(write_in_half(graph, tmp_path / "half.onnx"))
    assert Reference.of_graph(graph, manifest).judge(half, "fp16") > 0.95


def test_a_graph_that_does_not_batch_builds(tiny_model, for_tensorrt, tmp_path):
    assert list(plans_of(*for_tensorrt(tiny_model, max_batch=1, precision="fp32"), tmp_path)) == [
        "FP32"
    ]


def test_a_small_int8_graph_builds(for_tensorrt, tmp_path):
    model = tiny.outlier_layers(tmp_path / "m.onnx", harmful=[])
    built = for_tensorrt(
        model, precision="int8", calibration=write_calibration(tmp_path / "images")
    )
    assert list(plans_of(*built, tmp_path)) == ["INT8 and FP16", "INT8"]


def test_int8_builds_with_its_other_layers_in_fp16(shared, for_tensorrt, tmp_path):
    (images := tmp_path / "images").mkdir()
    for image in sorted((shared / "data/coco/images").glob("*.jpg"))[:16]:
        shutil.copy(image, images)
    settings = {"precision": "int8", "calibration": images, "size": 160, "max_batch": 4}
    graph, manifest = for_tensorrt(shared / "models/nano_v8.onnx", **settings)
    assert list(plans_of(graph, manifest, tmp_path)) == ["INT8 and FP16", "INT8"]

    half = write_in_half(graph, tmp_path / "half.onnx")
    infer_shapes(model := read_built(half))
    layers = [node for node in model.graph if node.op_type == "Conv"]
    in_half = [node for node in layers if source_of(node).dtype == ir.DataType.FLOAT16]
    assert len(in_half) >= len(layers) - 1  # the last one is box arithmetic
    quantised = [node for node in model.graph if node.op_type == "DequantizeLinear"]
    readers = {reader.op_type for node in quantised for reader in node.successors()}
    assert "Conv" in readers and "Cast" not in readers
    assert Reference.of_graph(graph, manifest).judge(emulated(half), "int8") > 0.8


@pytest.mark.parametrize("operator", ["NonZero", "Det"])
def test_a_refused_operator_fails_the_build(operator, tiny_model, for_tensorrt, tmp_path):
    graph, manifest = for_tensorrt(tiny_model)
    model = read_built(graph)
    g = GraphBuilder(model, "refused")
    square = g.slice(model.graph.outputs[0], 0, 6, axis=1)
    g.output(g.to_float(g.op(operator, square)), "extra")
    graph.write_bytes(serialised(tidy(model)))
    with pytest.raises(boxcar.ServerError, match=f"the builder fails .*{operator}"):
        plans_of(graph, manifest, tmp_path)


@pytest.mark.parametrize(
    ("write", "operator"),
    [(tiny.yolov7_end2end, "NonZero"), (tiny.yolov7_with_nms, "NonMaxSuppression")],
)
def test_what_it_refuses_is_sent_to_onnx_runtime(write, operator, for_tensorrt, log, tmp_path):
    model = write(tmp_path / "m.onnx")
    graph, manifest = for_tensorrt(model)
    assert (manifest.backend, manifest.trt_accelerator) == ("onnxruntime", True)
    assert f"a TensorRT plan cannot hold the operator {operator}" in log.text
    with pytest.raises(boxcar.ServerError, match=operator):
        plans_of(graph, manifest, tmp_path)
    with pytest.raises(boxcar.ModelError, match=f"{operator}. Leave out --precision int8"):
        for_tensorrt(model, precision="int8", calibration=write_calibration(tmp_path / "images"))
