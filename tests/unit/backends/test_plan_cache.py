import pytest
from boxcar.backends.tensorrt.plan_cache import cached_plan, plan_key

import boxcar
from boxcar.backends.gpus import parse_gpus

LISTING = """0, GPU-aaa, NVIDIA T4, 570.1, 900, 15360, 41
1, GPU-bbb, NVIDIA L4, 570.1, 22000, 23034, 35
2, GPU-ccc, NVIDIA GB10, 570.1, [N/A], [N/A], 30
"""
GPUS = parse_gpus(LISTING, None)


def test_a_plan_is_keyed_by_all_that_it_depends_on(tiny_model, photo):
    usual = {"graph": tiny_model, "max_batch": 8, "gpu": GPUS[0], "tensorrt": "10.16"}
    changes = [{}, {"graph": photo}, {"max_batch": 4}, {"gpu": GPUS[1]}, {"tensorrt": "11.0"}]
    usual["precision"] = "fp16"
    changes.append({"precision": "fp32"})
    assert len({plan_key(**usual | change) for change in changes}) == len(changes)


def test_a_corrupt_or_stale_plan_is_rebuilt_and_a_failed_one_leaves_nothing(tmp_path):
    made = []

    def make(path):
        made.append(path.write_bytes(b"plan"))

    def fail(path):
        path.write_bytes(b"half")
        raise boxcar.ServerError("no")

    with pytest.raises(boxcar.ServerError):
        cached_plan(tmp_path, "key", fail, bool)
    assert not list(tmp_path.iterdir())
    plan = cached_plan(tmp_path, "key", make, bool)
    cached_plan(tmp_path, "key", make, bool)
    assert len(made) == 1
    plan.write_bytes(b"plam")
    assert cached_plan(tmp_path, "key", make, bool).read_bytes() == b"plan"
    cached_plan(tmp_path, "key", make, lambda _: False)
    assert len(made) == 3
