from dataclasses import replace

import pytest

import boxcar
from boxcar.backends.engines.cache import entry_for
from boxcar.backends.engines.engine import Attempt, Engine, engines_for
from boxcar.backends.engines.provide import provide_engine
from boxcar.repository.store import Repository

from tests.support.gpu_machines import ANY_GPU


@pytest.fixture
def manifest(tiny_repository):
    return Repository(tiny_repository).manifest("detect", 1)


def test_an_engine_is_keyed_by_all_that_it_depends_on(manifest, tiny_model, photo):
    usual = {"graph": tiny_model, "manifest": manifest, "gpu": ANY_GPU, "libraries": "10.16"}
    changes = [
        {},
        {"graph": photo},
        {"gpu": ANY_GPU._replace(name="NVIDIA L4")},
        {"libraries": "11.0"},
        {"manifest": replace(manifest, precision="fp16")},
        {"manifest": replace(manifest, backend="tensorrt")},
        {"manifest": replace(manifest, trt_accelerator=True)},
        {"manifest": replace(manifest, batching=replace(manifest.batching, max_batch=99))},
    ]
    assert len({entry_for(**usual | change) for change in changes}) == len(changes)
    assert entry_for(**usual | {"gpu": ANY_GPU._replace(uuid="GPU-f")}) == entry_for(**usual)


@pytest.mark.parametrize(
    ("asked", "own", "expected"),
    [
        ("fp16", "fp32", ["FP16", "FP32"]),
        ("fp32", "fp32", ["FP32"]),
        ("fp32", "fp16", ["FP16"]),
        ("int8", "int8", ["INT8 and FP16", "INT8"]),
    ],
)
def test_an_engine_is_named_by_the_precision_that_runs(asked, own, expected):
    assert list(map(str, engines_for("T", asked, own))) == [f"T in {each}" for each in expected]


def test_a_failed_build_leaves_nothing_in_the_cache(manifest, tmp_path):
    def fail(folder):
        (folder / "model.plan").write_bytes(b"half")
        raise boxcar.ServerError("out of memory")

    (graph := tmp_path / "model.onnx").write_bytes(b"a graph that fails")
    attempts = [Attempt(Engine("T", "fp32"), fail)]
    with pytest.raises(boxcar.ServerError, match="T in FP32 cannot run detect: out of memory"):
        provide_engine(graph, manifest, ANY_GPU, "1", attempts, print)
    assert not list(entry_for(graph, manifest, ANY_GPU, "1").iterdir())
