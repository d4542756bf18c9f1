import pytest

import boxcar
from boxcar.build import precision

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
    monkeypatch.setattr(precision, "cpu_flags", set)
    monkeypatch.chdir(tmp_path)
    for number in range(20):
        (tmp_path / f"{number}.png").write_bytes(IMAGE)
    with pytest.raises(boxcar.UsageError, match=cause):
        boxcar.build(tiny_model, "r", **settings)
