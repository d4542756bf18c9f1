import pytest

from boxcar.streams.sources.capture import CaptureClock


def lateness(packets):
    """Each packet is its stamp, when it was asked for, and when it came."""
    clock = CaptureClock()
    return [now - clock.due(stamp, asked, now) for stamp, asked, now in packets]


def test_the_capture_clock_sees_a_backlog_but_not_drift():
    # Stamped 25 a second but sent 5 a second, as MJPEG over HTTP is.
    assert lateness((n / 25, n / 5 - 0.19, n / 5) for n in range(50)) == [0] * 50
    # Sent 25 a second and decoded at 10, so each is ready when asked for.
    assert lateness((n / 25, n / 10, n / 10) for n in range(11))[-1] == pytest.approx(0.6)


@pytest.mark.parametrize(
    "stamps",
    [[5, 6, 0, 1], [5, 5, 5, 5], [0, 1, 9000, 9001], [0, None, None, 3], [0, 3, 1, 2]],
    ids=["restarted", "stuck", "jumped", "missing", "out of order"],
)
@pytest.mark.parametrize("period", [0, 1], ids=["in a burst", "on time"])
def test_a_cameras_times_rise_whatever_its_stamps_do(stamps, period):
    clock = CaptureClock()
    times = [clock.due(stamp, n * period, n * period) for n, stamp in enumerate(stamps)]
    assert times == sorted(set(times))
    assert times == pytest.approx([n * period for n in range(4)], abs=0.005)
