"""`boxcar detect` on videos as cameras, phones and editors write them."""

import json
import os
import pty
import re
import subprocess
import sys

import av
import pytest
from PIL import Image

from tests.support import videos
from tests.support.gateways import assert_lists
from tests.support.in_process import run
from tests.support.scenes import EXPECTED, scene


@pytest.fixture
def detect(server):
    def records_of(*arguments):
        done = run("detect", "--url", server.url, "--json", *arguments)
        return json.loads(done.stdout), done

    return records_of


def assert_shows_the_scene(record):
    assert (record["width"], record["height"]) == (256, 256)
    assert_lists(record["detections"], EXPECTED, score=0.08)


@pytest.mark.parametrize("suffix", [".avi", ".mkv"])
def test_a_title_that_is_not_utf8(suffix, detect, tmp_path):
    records, done = detect(videos.with_latin1_title(tmp_path / f"a{suffix}"))
    assert (len(records), done.returncode) == (10, 0)


def test_pixels_that_are_not_square(detect, tmp_path):
    records, _ = detect(videos.anamorphic(tmp_path / "a.mp4"), "--annotate", tmp_path / "drawn")
    assert_shows_the_scene(records[0])
    with av.open(str(tmp_path / "drawn/a.mp4")) as drawn:
        assert next(drawn.decode(video=0)).width == 256


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_turned_and_mirrored_video(degrees, mirrored, detect, tmp_path):
    # A player turns the picture anticlockwise, and then mirrors it.
    stored = scene().transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else scene()
    path = videos.encode(
        tmp_path / "a.mp4",
        frames=1,
        picture=stored.rotate(-degrees),
        prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    assert_shows_the_scene(detect(path)[0][0])


@pytest.mark.parametrize(
    "description",
    ["colorprim=smpte428", "transfer=log100", "colormatrix=bt2020c", "colormatrix=ICtCp"],
)
def test_unusual_colour_descriptions(description, detect, tmp_path):
    records, done = detect(videos.encode(tmp_path / "a.mp4", options={"x264-params": description}))
    assert done.returncode == 0
    assert [found["label"] for found in records[0]["detections"]] == ["red", "blue"]


@pytest.mark.parametrize("b_frames", ["0", "3"])
def test_a_damaged_frame_is_the_only_one_lost(b_frames, detect, tmp_path):
    path = videos.with_a_zeroed_frame(tmp_path / "a.mp4", 5, options={"bf": b_frames})
    (*frames, failure), done = detect(path)
    assert [(each["frame"], each["time"]) for each in frames] == [
        (number, number / 10) for number in range(10) if number != 5
    ]
    assert "1 of 10 frames lost, from frame 5" in failure["error"]
    assert done.returncode == 1


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".avi", ".flv", ".wmv", ".ts", ".MTS"])
def test_a_file_that_is_cut_short(suffix, detect, tmp_path):
    whole = videos.encode(tmp_path / f"whole{suffix}")
    records, done = detect(videos.cut_short(tmp_path / f"cut{suffix}"), whole)
    (failure,) = [record for record in records if "error" in record]
    assert "cut short" in failure["error"] and f"cut{suffix}" in done.stderr
    assert sum(record["file"] == failure["file"] for record in records) > 10
    assert sum(record["file"] == str(whole) for record in records) == 10


def test_a_trailer_after_a_whole_mp4_is_not_a_cut(detect, tmp_path):
    path = videos.encode(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes() + b"data that a dashcam appends")
    assert detect(path)[1].returncode == 0


def test_a_folder_of_every_kind_counts_what_it_leaves_out(detect, tmp_path):
    for name in ("a.mp4", "b.MTS", "c.3gp", "d.flv", "e.h264", "f.wmv", "g.cam"):
        videos.encode(tmp_path / name, frames=5)
    (tmp_path / "notes.txt").write_text("not a video")
    records, done = detect(tmp_path)
    assert [record["time"] for record in records] == [0, 0.1, 0.2, 0.3, 0.4] * 6
    assert "2 left out" in done.stderr and "1 .cam, 1 .txt" in done.stderr


def test_a_named_file_is_tried_whatever_its_suffix(detect, tmp_path):
    (tmp_path / "notes.txt").write_text("FFmpeg would play this as terminal art.\n" * 99)
    (*frames, failure), _ = detect(videos.encode(tmp_path / "a.cam"), tmp_path / "notes.txt")
    assert len(frames) == 10
    assert "not an image" in failure["error"]


def test_files_that_fail_do_not_end_the_run(detect, photo, tmp_path):
    (tmp_path / "empty.mp4").touch()
    Image.new("RGB", (70_000, 2)).save(tmp_path / "wide.tif")  # too wide to be drawn as a JPEG
    failing = [tmp_path / "empty.mp4", tmp_path / "wide.tif", tmp_path / ("x" * 300 + ".jpg")]
    (*failures, last), done = detect(*failing, photo, "--annotate", tmp_path / "drawn")
    assert [(each["file"], "error" in each) for each in failures] == [
        (str(path), True) for path in failing
    ]
    assert_shows_the_scene(last)
    assert done.returncode == 1


def test_a_terminal_shows_how_far_a_video_is(server, video, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "boxcar", "detect", video, "--url", server.url]
    subprocess.run([*command, "--jsonl", tmp_path / "out.jsonl"], stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    assert re.search(r" [45]\d% .*0/1, frame 10", shown) and "100%" in shown
