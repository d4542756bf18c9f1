import pytest

from boxcar.streams.sources.capture import CaptureClock


def test_the_capture_clock_sees_a_backlog_but_not_drift():
    clock = CaptureClock()
    # Stamped 25 a second but sent 5 a second, as MJPEG over HTTP is.
    assert [clock.behind(n / 25, n / 5 - 0.19, n / 5) for n in range(50)] == [0] * 50
    clock = CaptureClock()
    # Sent 25 a second and decoded at 10, so each is ready when asked for.
    late = [clock.behind(n / 25, n / 10, n / 10) for n in range(11)]
    assert late[-1] == pytest.approx(0.6)
