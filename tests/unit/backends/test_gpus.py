import pytest

import boxcar
from boxcar.backends.gpus import parse_gpus
from boxcar.server.gpu import pick_gpu

LISTING = """0, GPU-aaa, NVIDIA T4, 570.1, 900, 15360, 41
1, GPU-bbb, NVIDIA L4, 570.1, 22000, 23034, 35
2, GPU-ccc, NVIDIA GB10, 570.1, [N/A], [N/A], 30
"""
GPUS = parse_gpus(LISTING, None)


def test_choosing_a_gpu():
    assert (pick_gpu(GPUS, None).uuid, pick_gpu(GPUS, 0).uuid) == ("GPU-bbb", "GPU-aaa")
    assert [gpu.number for gpu in parse_gpus(LISTING, "2,GPU-a")] == [0, 2]
    assert parse_gpus(LISTING, "") == []
    with pytest.raises(boxcar.ServerError, match=r"no GPU 7.* 1 \(NVIDIA L4\)"):
        pick_gpu(GPUS, 7)
