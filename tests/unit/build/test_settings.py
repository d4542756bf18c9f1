import pytest

import boxcar

from tests.support.in_process import detect
from tests.support.project import CPU
from tests.support.scenes import EXPECTED, assert_finds, encoded, scene


def test_built_options_are_the_defaults(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path, classes=["Blue"], **CPU)
    assert_finds(detect(root, encoded(scene())), EXPECTED[1:])
    assert_finds(detect(root, encoded(scene()), classes=""))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name": "../up"}, "cannot stand in a URL"),
        ({"name": "blank"}, "its own models"),
        ({"max_batch": 0}, "--max-batch"),
        ({"max_queue_delay": float("nan")}, "milliseconds"),
        ({"size": "big"}, "--size"),
        ({"mean": "123.7,116.3,103.5"}, "fractions of full scale"),
        ({"std": "0"}, "--std"),
        ({"backend": "openvino", "device": "gpu"}, "different devices"),
        ({"max_bach": 1}, "nearest is max_batch"),
    ],
)
def test_bad_settings(settings, said, tiny_model, tmp_path):
    with pytest.raises(boxcar.UsageError, match=said):
        boxcar.build(tiny_model, tmp_path, **settings)
