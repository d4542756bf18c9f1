"""What only a GPU can run. These need `-m gpu`."""

import pytest

import boxcar
from boxcar.backends.registry import BACKENDS

from tests.support.project import FREE
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("max_batch", [1, 16])
@pytest.mark.parametrize(
    "backend", [each for each in BACKENDS if each.device == "gpu"], ids=lambda each: each.label
)
def test_each_backend(backend, max_batch, tiny_model):
    if reason := backend.missing():
        pytest.skip(reason)
    settings = {"backend": backend.name, "trt_accelerator": backend.trt_accelerator}
    with boxcar.serve(tiny_model, device="gpu", max_batch=max_batch, **settings, **FREE) as server:
        for found in boxcar.Client(server.url).detect_many([IMAGE] * 64):
            assert_finds(found, pixels=0.5)


def test_the_default_model():
    from matplotlib import cbook

    with boxcar.serve(device="gpu", **FREE) as server:
        found = boxcar.Client(server.url).detect(cbook.get_sample_data("grace_hopper.jpg", False))
    assert {"person", "tie"} <= set(found.labels)
