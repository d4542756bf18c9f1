import pytest

from boxcar.server.process import TritonLog

LOG = """\
E0101 00:00:00.000000 1 model.cc:1] "the last real fault"
E0101 00:00:01.000000 1 instance.cc:2] "CUDA error: an illegal memory access"
"""


@pytest.mark.parametrize(("uses_gpu", "reason"), [(True, "CUDA error"), (False, "the last real")])
def test_cuda_errors_are_harmless_only_without_a_gpu(uses_gpu, reason):
    log = TritonLog(uses_gpu)
    for line in LOG.splitlines():
        log.add(line)
    assert log.reason().startswith(reason)
