from dataclasses import replace

import numpy as np
import pytest

import boxcar
from boxcar.core import cpu_features
from boxcar.core.geometry import Resize

from tests.support.scenes import IMAGE


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"precision": "int8"}, "needs --calibration"),
        ({"calibration": "."}, "goes with --precision int8"),
        ({"precision": "int8", "backend": "onnxruntime"}, "is fp32; not int8"),
        ({"precision": "fp16", "backend": "openvino"}, "different devices"),
        ({"precision": "bf16"}, "no BF16 instructions"),
        ({"precision": "int8", "calibration": "absent"}, "not a folder"),
        ({"precision": "int8", "calibration": "."}, "16 different images, and has 1"),
    ],
)
def test_bad_settings(settings, cause, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_features, "cpu_flags", set)
    monkeypatch.chdir(tmp_path)
    for number in range(20):
        (tmp_path / f"{number}.png").write_bytes(IMAGE)
    with pytest.raises(boxcar.UsageError, match=cause):
        boxcar.build(tiny_model, "r", **settings)


@pytest.mark.parametrize("mode", ["letterbox", "top-left"])
def test_a_low_precision_pads_to_one_of_five_shapes_and_scales_as_before(mode):
    exact = Resize(mode, 640, 640, rectangular=True)
    few, random = replace(exact, few_shapes=True), np.random.default_rng(0)
    for size in random.integers(1, 4000, (300, 2)).tolist():
        ours, theirs = few.place(*size), exact.place(*size)
        assert ours[:2] == theirs[:2] and ours[4:6] in few.usual_sizes
        assert ours.left + ours.width <= ours.canvas_width
        assert ours.top + ours.height <= ours.canvas_height
    assert len(few.usual_sizes) == 5 and few.place(1920, 1080) == exact.place(1920, 1080)
