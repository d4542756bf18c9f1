import json

import onnx
import pytest

import boxcar
from boxcar.repository.configs import read_config

from tests.support import tiny_models as tiny

VARIANTS = {
    "cpu": {"backend": "onnxruntime", "device": "cpu"},
    "cpu unbatched": {"backend": "onnxruntime", "device": "cpu", "max_batch": 1},
    "tensorrt": {"backend": "tensorrt"},
    "tensorrt unbatched": {"backend": "tensorrt", "max_batch": 1},
    "onnxruntime on a gpu": {"backend": "onnxruntime", "trt_accelerator": True},
    "onnxruntime on a gpu, unbatched": {"backend": "onnxruntime", "device": "gpu", "max_batch": 1},
}


def full_dims(config, port):
    return [-1] * (config.max_batch_size > 0) + list(port.dims)


@pytest.mark.parametrize("variant", VARIANTS)
def test_configs_parse_and_their_tensors_agree(variant, tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path, **VARIANTS[variant])
    ensemble = read_config(root / "detect")
    # Triton adds the batch axis to the ensemble's input, and takes it off its outputs.
    tensors = {port.name: (port.data_type, [1, *port.dims]) for port in ensemble.input}

    def assert_provided(port, dims):
        kind, given = tensors[port.name]
        assert kind == port.data_type
        assert all(a == b or -1 in (a, b) for a, b in zip(given, dims, strict=True))

    for step in ensemble.ensemble_scheduling.step:
        config = read_config(root / step.model_name)
        assert list(config.version_policy.specific.versions) == [step.model_version]
        assert set(step.input_map) == {port.name for port in config.input}
        for port in config.input:
            assert_provided(port, full_dims(config, port))
        tensors |= {
            step.output_map[p.name]: (p.data_type, full_dims(config, p)) for p in config.output
        }
    for port in ensemble.output:
        assert_provided(port, [1, *port.dims])

    config = read_config(root / "detect_detector")
    if not variant.startswith("cpu"):
        assert config.platform == ("tensorrt_plan" if "tensorrt" in variant else "onnxruntime_onnx")
        assert config.instance_group[0].kind == config.instance_group[0].KIND_GPU
        graph = onnx.load(root / "detect_detector/1/model.onnx").graph
        for value, port in zip(
            (*graph.input, *graph.output), (*config.input, *config.output), strict=True
        ):
            dims = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
            assert (value.name, dims) == (port.name, full_dims(config, port))
        assert [node.op_type for node in graph.node if "pixels" in node.input] == ["Cast"]


def test_labels_stay_text_in_configs(tmp_path):
    names = ['"} evil {', "a\\b", "é'#"]
    root = boxcar.build(
        tiny.ultralytics(tmp_path / "m.onnx", names), tmp_path / "r", **VARIANTS["cpu"]
    )
    assert (
        json.loads(read_config(root / "detect").parameters["boxcar"].string_value)["labels"]
        == names
    )
