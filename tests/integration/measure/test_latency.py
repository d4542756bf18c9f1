"""Timed, and so opt-in: `tools/test -m latency`."""

from pathlib import Path

import pytest
from benchmarks.fixtures.harness import blank_triton

pytestmark = pytest.mark.latency
BASELINE = Path(__file__).with_name("latency_baseline.json")


def test_the_blank_models_have_not_slowed(boxcar_latency):
    boxcar_latency.check(BASELINE)


class TestWithADelay:
    @pytest.fixture
    def boxcar_url(self, pytestconfig):
        if pytestconfig.getoption("--boxcar-save-baselines"):
            pytest.skip("this server is slow on purpose")
        with blank_triton(delay_ms=1) as endpoints:
            yield str(endpoints.http)

    def test_the_check_can_fail(self, boxcar_latency):
        with pytest.raises(pytest.fail.Exception, match="blank model: regression"):
            boxcar_latency.check(BASELINE)
