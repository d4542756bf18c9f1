"""How a video's frames appear in the files of `boxcar detect`, and `--every`."""

import csv
import json

import av
import pytest
from benchmarks.fixtures.harness import Served

import boxcar

from tests.support import videos
from tests.support.in_process import error_line, run
from tests.support.project import CPU
from tests.support.scenes import scene
from tests.support.tiny_stages import usual_entries, write_pipeline


@pytest.fixture
def detect(server, tmp_path):
    """Its folder has clip.mp4, of ten frames at ten a second, and photo.png."""
    videos.encode(tmp_path / "clip.mp4")
    scene().save(tmp_path / "photo.png")
    return lambda line: run("detect", *line.split(), "--url", server.url, cwd=tmp_path)


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rows_in(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def images_in(path):
    return json.loads(path.read_text())["images"]


def test_a_coco_file_names_each_frame(detect, tmp_path):
    detect("photo.png clip.mp4 --coco=r.json")
    photo, *frames = images_in(tmp_path / "r.json")
    assert photo == {"id": 1, "file_name": "photo.png", "width": 256, "height": 256}
    assert [(f["file_name"], f["video"], f["frame"], f["time"]) for f in frames] == [
        (f"clip_00000{number}.jpg", "clip.mp4", number, number / 10) for number in range(10)
    ]
    assert json.loads((tmp_path / "r.json").read_text())["info"]["format_version"] == 2


def test_no_two_images_of_a_coco_file_share_a_name(detect, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        videos.encode(tmp_path / folder / "twin.mp4", 2)
    scene().save(tmp_path / "clip_000000.jpg")
    detect("a b clip.mp4 clip_000000.jpg --coco=r.json")
    assert len({image["file_name"] for image in images_in(tmp_path / "r.json")}) == 2 + 2 + 10 + 1


def test_a_coco_files_frames_are_the_pictures_of_a_dataset(detect, tmp_path):
    detect("clip.mp4 --every=4 --coco=r.json")
    detect("clip.mp4 --every=4 --dataset=out")
    pictures = sorted(path.name for path in (tmp_path / "out/images/train").iterdir())
    assert [image["file_name"] for image in images_in(tmp_path / "r.json")] == pictures


@pytest.mark.parametrize("classes", ["red", "green"], ids=["objects", "none"])
def test_a_csv_has_each_frames_time(classes, detect, tmp_path):
    detect(f"photo.png clip.mp4 --classes={classes} --csv=r.csv")
    times = [row["time"] for row in rows_in(tmp_path / "r.csv")]
    assert times == ["", *(str(number / 10) for number in range(10))]


def test_a_pipelines_entry_named_time_keeps_its_column(triton, tiny_model, tmp_path):
    then = {"time": usual_entries(tmp_path)["colour"]}
    root = boxcar.build(
        write_pipeline(tmp_path / "p.yaml", tiny_model, then), tmp_path / "r", **CPU
    )
    with Served("--repository", root) as served:
        clip = videos.encode(tmp_path / "clip.mp4", 2)
        run("detect", clip, "--url", served.url, "--csv", tmp_path / "r.csv")
    last = rows_in(tmp_path / "r.csv")[-1]
    assert (last["time"], last["frame.time"]) == ("blue", "0.1")


def test_every_detects_only_those_frames_and_all_images(detect, tmp_path):
    done = detect("photo.png clip.mp4 --every=4 --jsonl=r.jsonl --annotate=drawn")
    assert "4 succeeded and 0 failed" in done.stderr
    found = [(each.get("frame"), each.get("time")) for each in records_in(tmp_path / "r.jsonl")]
    assert found == [(None, None), (0, 0), (4, 0.4), (8, 0.8)]
    with av.open(str(tmp_path / "drawn/clip.mp4")) as drawn:
        assert [frame.time for frame in drawn.decode(video=0)] == pytest.approx([0, 0.4, 0.8])


def test_every_goes_with_tracking(detect):
    records = json.loads(detect("clip.mp4 --every=2 --track --json").stdout)
    assert [record["frame"] for record in records] == [0, 2, 4, 6, 8]
    assert {found["track_id"] for found in records[-1]["detections"]} == {1, 2}


def test_beside_a_dataset_other_outputs_get_every_frame(detect, tmp_path):
    detect("clip.mp4 --every=4 --dataset=out --jsonl=r.jsonl")
    records = records_in(tmp_path / "r.jsonl")
    assert [each["frame"] for each in records] == list(range(10))
    assert [each["frame"] for each in records if "picture" in each] == [0, 4, 8]


def test_a_run_resumes_only_with_the_same_every(detect, tmp_path):
    detect("clip.mp4 --every=4 --jsonl=r.jsonl")
    journal = tmp_path / ".r.jsonl.boxcar-journal"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:3]))  # two frames
    assert "other settings" in error_line(detect("clip.mp4 --every=3 --jsonl=r.jsonl --resume"), 2)
    assert "2 done earlier" in detect("clip.mp4 --every=4 --jsonl=r.jsonl --resume").stderr
    assert [each["frame"] for each in records_in(tmp_path / "r.jsonl")] == [0, 4, 8]
