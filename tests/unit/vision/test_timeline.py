"""Frame times rise, and are those at which a player shows the frames."""

from fractions import Fraction

import av
import numpy as np
import pytest

from boxcar.vision.video.reader import open_video
from boxcar.vision.video.timeline import Timeline

from tests.support.videos import CODECS, encode

B_FRAMES = {"bf": "3", "x264-params": "b-adapt=0"}


def times_in(path):
    with open_video(str(path)) as video:
        return [frame.time for frame in video.recorded_frames()]


def evenly(count):
    return pytest.approx(np.arange(count) / 10, abs=0.002)


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        pytest.param([7, 8, 9, 0, 1], [0, 1, 2, 3, 4], id="restarted"),
        pytest.param([0, 1, 500, 501], [0, 1, 2, 3], id="jumped"),
        pytest.param([0, 1, 6, 7], [0, 1, 6, 7], id="paused"),
        pytest.param([0, 1, 9, 3, 4], [0, 1, 2, 3, 4], id="one too late"),
        pytest.param([5, 6, 0, 8, 9], [0, 1, 2, 3, 4], id="one too early"),
        pytest.param([0, 0, 0, 3, 3, 3, 6], [0, 1, 2, 3, 4, 5, 6], id="coarse"),
        pytest.param([4, 4, 4], [0, 1, 2], id="stuck"),
        pytest.param([0, None, None, 3], [0, 1, 2, 3], id="some missing"),
        pytest.param([None, None, 80, 81], [0, 1, 2, 3], id="the first missing"),
    ],
)
def test_stamps(stamps, expected):
    timeline = Timeline(1, 10)
    assert list(map(timeline.time_of, stamps, [*stamps[1:], None])) == expected


@pytest.mark.parametrize("seed", range(20))
def test_times_rise_whatever_the_stamps(seed):
    random = np.random.default_rng(seed)
    stamps = [None if n < 0 else int(n) for n in random.integers(-3, 30, 200)]
    timeline = Timeline(0.04, 10)
    times = list(map(timeline.time_of, stamps, [*stamps[1:], None]))
    assert (np.diff(times) > 0).all()


def rewrapped(source, target, stamp, **options):
    """`stamp` gives a packet's dts and pts in tenths of a second, from its number and its pts."""
    with av.open(str(source)) as old, av.open(str(target), "w", **options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(each for each in old.demux(video=0) if each.size):
            shown = round(packet.pts * packet.time_base * 10)
            packet.time_base, packet.duration = Fraction(1, 10), 1
            packet.dts, packet.pts = stamp(number, shown)
            packet.stream = stream
            new.mux(packet)
    return target


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("clip") / "clip.mp4", 20, options=B_FRAMES)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv", ".h264", ".mpg", ".wmv", ".avi"])
def test_each_container(suffix, tmp_path):
    options = {"bf": "2"} if suffix in (".mpg", ".avi") else {} if suffix == ".wmv" else B_FRAMES
    assert times_in(encode(tmp_path / f"a{suffix}", 20, options=options)) == evenly(20)


@pytest.mark.parametrize("second_start", [0, 5, 36000], ids=["restarts", "overlaps", "jumps"])
def test_pieces_that_were_joined_with_cat(second_start, clip, tmp_path):
    pieces = [
        rewrapped(clip, tmp_path / f"{index}.ts", lambda n, pts, at=at: (n + at, pts + at + 2))
        for index, at in enumerate((0, second_start))
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    assert times_in(tmp_path / "joined.ts") == evenly(40)


def test_a_broadcast_clock_that_wraps_around(clip, tmp_path):
    start = 2**33 // 9000 - 10
    path = rewrapped(clip, tmp_path / "a.ts", lambda n, pts: (n + start, pts + start + 2))
    assert times_in(path) == evenly(20)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv"])
def test_frames_that_are_stamped_in_decoding_order(suffix, clip, tmp_path):
    assert times_in(rewrapped(clip, tmp_path / f"a{suffix}", lambda n, _: (n, n))) == evenly(20)


def test_a_recording_that_waits_for_motion_keeps_its_gap(tmp_path):
    clip = encode(tmp_path / "a.mp4", 4, options={"bf": "0"})
    path = rewrapped(clip, tmp_path / "a.mkv", lambda n, _: (n + 600 * (n > 1),) * 2)
    assert times_in(path) == [0, 0.1, 60.2, 60.3]


def test_the_picture_may_begin_after_the_sound():
    timeline = Timeline(1, 10, start=100)
    assert [timeline.time_of(stamp) for stamp in (102, 103)] == [2, 3]


def test_a_real_recording_whose_clock_restarts(shared):
    times = times_in(shared / "data/awkward/clock_restarts.ts")
    assert np.diff(times) == pytest.approx(times[1], abs=0.002)
    assert times[-1] + times[1] == pytest.approx(10.6, abs=0.1)


def test_h264_in_avi(tmp_path, monkeypatch):
    monkeypatch.delitem(CODECS, ".avi")
    assert times_in(encode(tmp_path / "a.avi", 20, options=B_FRAMES)) == evenly(20)
