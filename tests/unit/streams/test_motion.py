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


def is_still(gate, bgr, seconds):
    return gate.moved(bgr, seconds, in_parts=False) is None


@pytest.mark.parametrize("light", [1, 0.15], ids=["day", "night"])
def test_noise_is_still_and_a_small_figure_is_not(light):
    gate = MotionGate(Motion())
    places = [None, None, 50, 50, None]
    stills = [is_still(gate, picture(n, left, light), n / 10) for n, left in enumerate(places)]
    assert stills == [False, True, False, True, False]


def test_a_slow_change_adds_up_and_a_refresh_comes_in_time():
    creeping, refreshed = MotionGate(Motion(refresh=99)), MotionGate(Motion(refresh=2))
    fading = [picture(n, light=1 - n / 50) for n in range(16)]
    assert 3 <= sum(not is_still(creeping, each, n) for n, each in enumerate(fading)) <= 6
    assert [n for n in range(6) if not is_still(refreshed, picture(n), n)] == [0, 2, 4]


def test_only_the_part_that_moved_is_asked_for_until_the_refresh():
    gate = MotionGate(Motion(refresh=2))
    assert gate.moved(picture(0), 0, in_parts=True) == ()
    first = gate.moved(picture(1, left=48), 0.5, in_parts=True)
    assert np.multiply(first, (640, 360) * 2) == pytest.approx([48, 100, 64, 140])
    second = gate.moved(picture(2, left=100), 1.9, in_parts=True)
    assert np.multiply(second, (640, 360) * 2) == pytest.approx([48, 100, 116, 140])
    assert gate.moved(picture(3, left=48), 2, in_parts=True) == ()
    assert gate.moved(picture(4, left=100), 2.1, in_parts=False) == ()


def test_a_camera_that_pans_has_its_whole_frames_detected():
    scene = np.random.default_rng(0).integers(0, 256, (18, 40, 3), np.uint8)
    scene, gate = scene.repeat(20, axis=0).repeat(20, axis=1), MotionGate(Motion())
    moved = [gate.moved(scene[:, 3 * n : 640 + 3 * n], n / 10, in_parts=True) for n in range(5)]
    assert moved == [()] * 5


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
