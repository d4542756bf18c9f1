import numpy as np
import pytest

from boxcar.streams.motion import Motion, MotionGate
from boxcar.streams.sources.source import Source
from boxcar.streams.stream import SettingError, Stream


def picture(number, left=None, light=1.0):
    """A noisy scene, perhaps with a small figure."""
    levels = np.linspace(40, 220, 640)[None, :, None] + np.zeros((360, 1, 3))
    if left is not None:
        levels[100:140, left : left + 16] = 160
    noise = np.random.default_rng(number).normal(0, 3, levels.shape)
    return (levels * light + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("light", [1, 0.15], ids=["day", "night"])
def test_noise_is_still_and_a_small_figure_is_not(light):
    gate = MotionGate(Motion())
    places = [None, None, 50, 50, None]
    stills = [gate.is_still(picture(n, left, light), n / 10) for n, left in enumerate(places)]
    assert stills == [False, True, False, True, False]


def test_a_slow_change_adds_up_and_a_refresh_comes_in_time():
    creeping, refreshed = MotionGate(Motion(refresh=99)), MotionGate(Motion(refresh=2))
    fading = [picture(n, light=1 - n / 50) for n in range(16)]
    assert 3 <= sum(not creeping.is_still(each, n) for n, each in enumerate(fading)) <= 6
    assert [n for n in range(6) if not refreshed.is_still(picture(n), n)] == [0, 2, 4]


def stream(motion):
    return Stream.of({"id": "a", "source": "rtsp://h/x", "motion": motion}, Source.of_network)


@pytest.mark.parametrize(
    ("given", "read"),
    [(True, Motion()), ("on", Motion()), ("No", None), ({"refresh": "5"}, Motion(refresh=5))],
)
def test_the_setting(given, read):
    assert stream(given).motion == stream(stream(given).to_dict()["motion"]).motion == read


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (5, "must be true, false"),
        ({"refresh": "5s"}, "number of seconds"),
        ({"threshold": 30}, "up to 1"),
        ({"area": True}, "share of the picture"),
        ({"interval": 5}, "Its settings are refresh, threshold, area"),
    ],
)
def test_a_bad_setting_is_named(given, cause):
    with pytest.raises(SettingError, match=cause):
        stream(given)
