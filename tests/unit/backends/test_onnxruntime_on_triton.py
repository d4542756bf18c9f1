"""The config that Triton's own ONNX Runtime backend gets. The embedded Triton cannot load it."""

import pytest

import boxcar
from boxcar.backends.engines.engine import Engine
from boxcar.backends.onnxruntime.providers import WITH_CUDA, WITH_TENSORRT
from boxcar.repository.store import Repository
from boxcar.server.copies import Copies
from boxcar.server.loading import can_overlap

from tests.support import tiny_models as tiny


def release_of(model, folder, **settings):
    settings = {"backend": "onnxruntime", "trt_accelerator": True, "max_batch": 8} | settings
    root = boxcar.build(model, folder / "repository", **settings)
    return Copies(folder).detector(Repository(root), "detect", 1)


def parameters_of(release):
    accelerators = release.configs[1].optimization.execution_accelerators
    return {
        k: v for each in accelerators.gpu_execution_accelerator for k, v in each.parameters.items()
    }


@pytest.fixture
def release(tiny_model, tmp_path):
    return release_of(tiny_model, tmp_path)


def test_tensorrt_gets_a_profile_and_a_cache_of_its_own(release):
    served = release.running(Engine(WITH_TENSORRT, "fp32"), "L4")
    assert parameters_of(served) == {
        "precision_mode": "FP32",
        "trt_profile_min_shapes": "pixels:1x128x128x3",
        "trt_profile_opt_shapes": "pixels:4x128x128x3",
        "trt_profile_max_shapes": "pixels:8x128x128x3",
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": str(release.graph.with_name("engine")),
    }
    assert parameters_of(release)["precision_mode"] == "FP16"


def test_a_graph_that_tensorrt_cuts_into_parts_gets_no_profile(tmp_path):
    release = release_of(tiny.yolov7_end2end(tmp_path / "m.onnx"), tmp_path)
    assert parameters_of(release) == {"precision_mode": "FP16"}


def test_the_last_resort_is_cuda_alone(release):
    on_cuda = release.running(Engine(WITH_CUDA, "fp32"), "L4")
    assert parameters_of(on_cuda) == {} and on_cuda.manifest.precision == "fp32"
    assert not can_overlap(release, on_cuda)


def test_every_batch_size_is_warmed(release):
    warm_up = release.running(Engine(WITH_CUDA, "fp32"), "L4").configs[1].model_warmup
    assert [each.batch_size for each in warm_up] == [8, 1, 2, 3, 4, 5, 6, 7]
