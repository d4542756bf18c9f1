"""The config that Triton's own ONNX Runtime backend gets. The embedded Triton cannot load it."""

import pytest

import boxcar
from boxcar.backends.engines.engine import Engine
from boxcar.backends.onnxruntime.providers import WITH_CUDA, WITH_TENSORRT
from boxcar.backends.registry import backend_of
from boxcar.compiler.network import precision_of
from boxcar.graph.model_file import read_built
from boxcar.repository.store import Repository
from boxcar.server.copies import Copies
from boxcar.server.loading import can_overlap

from tests.support import tiny_models as tiny
from tests.support.gpu_machines import ANY_GPU

T4 = ANY_GPU._replace(capability="7.5")
L4 = ANY_GPU._replace(number=1, name="NVIDIA L4", capability="8.9")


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
    served = release.running(release.detector, {L4: Engine(WITH_TENSORRT, "fp32")})
    assert parameters_of(served) == {
        "precision_mode": "FP32",
        "trt_profile_min_shapes": "pixels:1x128x128x3",
        "trt_profile_opt_shapes": "pixels:4x128x128x3",
        "trt_profile_max_shapes": "pixels:8x128x128x3",
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": str(release.graph_of(release.detector).parent / "engine/8.9"),
    }
    assert parameters_of(release)["precision_mode"] == "FP16"


def test_a_graph_that_tensorrt_cuts_into_parts_gets_no_profile(tmp_path):
    release = release_of(tiny.yolov7_end2end(tmp_path / "m.onnx"), tmp_path)
    assert parameters_of(release) == {"precision_mode": "FP16"}


def test_the_last_resort_is_cuda_alone(release):
    on_cuda = release.running(release.detector, {L4: Engine(WITH_CUDA, "fp32")})
    assert parameters_of(on_cuda) == {} and on_cuda.manifest.precision == "fp32"
    assert not can_overlap(release, on_cuda)


def test_every_batch_size_is_warmed(release):
    warm_up = (
        release.running(release.detector, {L4: Engine(WITH_CUDA, "fp32")}).configs[1].model_warmup
    )
    assert [each.batch_size for each in warm_up] == [8, 1, 2, 3, 4, 5, 6, 7]


def test_fp16_is_in_the_graph_as_tensorrt_11_needs(release, monkeypatch):
    monkeypatch.setenv("NVIDIA_TRITON_SERVER_VERSION", "26.07")
    engine = backend_of(release.manifest).prepare(
        release.graph_of(release.detector), release.manifest, L4, print
    )
    loaded = release.running(release.detector, {L4: engine}).configs[1].default_model_filename
    assert (
        precision_of(read_built(release.graph_of(release.detector).with_name(loaded)))
        == engine.precision
        == "fp16"
    )


def test_each_kind_of_gpu_gets_its_own_plan(tiny_model, tmp_path):
    release = release_of(tiny_model, tmp_path, backend="tensorrt", trt_accelerator=False)
    gpus = (T4, L4, L4._replace(number=2))
    served = release.running(
        release.detector, dict.fromkeys(gpus, Engine("TensorRT", "fp16", half=True))
    )
    config = served.configs[1]
    files = config.cc_model_filenames.items()
    plans = {
        kind: str(release.graph_of(release.detector).with_name(file).readlink())
        for kind, file in files
    }
    assert plans == {kind: f"engine/{kind}/model.plan" for kind in ("7.5", "8.9")}
    assert [(group.count, group.gpus) for group in config.instance_group] == [(2, [0, 1, 2])]
    assert served.runs_on == "TensorRT on Tesla T4 and TensorRT on NVIDIA L4 (x2)"


def test_one_accelerator_cannot_run_two_engines(release):
    with pytest.raises(boxcar.ServerError, match="Name GPUs of one kind"):
        release.running(
            release.detector, {T4: Engine(WITH_CUDA, "fp32"), L4: Engine(WITH_TENSORRT, "fp32")}
        )
