"""Snapshots and frames to train on, on a real disk."""

import asyncio
from dataclasses import replace

import av
import numpy as np
import pytest

from boxcar.build.annotations.yolo_labels import read_yolo
from boxcar.core import rle
from boxcar.streams.event import Event
from boxcar.streams.stages.stage import Scene
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.store import Folder
from boxcar.streams.stores.training_frames import TrainingFrames
from boxcar.streams.tally import Tally
from boxcar.vision.video.frame import Frame

from tests.support.stages import description_of, detections, stream_of, thing

FOUND = detections([thing(0.5, label="car")], (200, 100))
DESCRIPTION = description_of()


def picture(place, noise=0):
    pixels = np.random.default_rng(noise).integers(90, 96, (100, 200, 3), np.uint8)
    pixels[40:60, 10 * place : 10 * place + 20] = 255
    return pixels


def collect(folder, pictures, found=FOUND, quota=2**20):
    async def keep():
        store = TrainingFrames(Folder(folder, quota))
        for number, pixels in enumerate(pictures):
            scene = Scene(0, found, np.ones(1, bool), keep="random")
            event = Event(f"a-{number}", stream_of(), number, 0, None, scene, "detect", 1, False)
            store.add(event, Frame(av.VideoFrame.from_ndarray(pixels), 1), DESCRIPTION, tally)
        await store.close()

    tally = Tally()
    asyncio.run(keep())
    return tally


def truths_in(folder):
    (dataset,) = folder.iterdir()
    read = read_yolo(dataset / "data.yaml", dataset / "images/train", None, [])
    return [truth for sample in read.samples for truth in sample.truths]


def test_near_duplicates_are_skipped_also_after_a_restart(tmp_path):
    pictures = [picture(0), picture(5), picture(0, noise=1)]
    assert collect(tmp_path, pictures).stored["collect"] == {"kept": 2, "duplicate": 1}
    assert collect(tmp_path, [picture(5, noise=2)]).stored["collect"] == {"duplicate": 1}
    first, _ = truths_in(tmp_path)
    assert first[0] == "car" and first.box == pytest.approx((0.4, 0.4, 0.2, 0.2))


def test_a_full_dataset_keeps_what_it_has_and_says_so(tmp_path):
    tally = collect(tmp_path, map(picture, range(0, 18, 2)), quota=50_000)
    assert 0 < tally.stored["collect"]["kept"] == len(truths_in(tmp_path)) < 9
    assert sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()) <= 50_000
    assert "--collect-quota" in tally.to_dict()["error"]


def test_each_tasks_shapes_are_in_its_labels(tmp_path):
    def truth(name, **shapes):
        collect(tmp_path / name, [picture(0)], replace(FOUND, **shapes))
        return truths_in(tmp_path / name)[0]

    points = np.array([[[100, 50, 0.9], [90, 45, 0.1]]], np.float32)
    assert truth("pose", keypoints=points).keypoints == [0.5, 0.5, 2, 0, 0, 0]
    corners = np.array([[[100, -5], [150, 50], [100, 90], [50, 50]]], np.float32)
    assert truth("obb", corners=corners).outline == [[0.5, -0.05, 0.75, 0.5, 0.5, 0.9, 0.25, 0.5]]
    mask = np.zeros((100, 200), bool)
    mask[40:60, 80:95] = mask[40:60, 105:120] = True
    edges = np.flatnonzero(np.diff(mask.ravel("F"))) + 1
    masks = np.array([rle.encoded(edges, (200, 100)).decode()], object)
    assert truth("pieces", masks=masks).box == pytest.approx((0.4, 0.4, 0.2, 0.2), abs=0.011)


def test_snapshots_keep_to_their_quota_and_to_their_own_files(tmp_path):
    async def add(numbers):
        store = Snapshots(Folder(tmp_path, 3 * 4096))
        for number in numbers:
            name, scene = f"{'a' * 12}-{number}", Scene(0, FOUND, np.ones(1, bool))
            event = Event(name, stream_of(), number, 0, None, scene, "detect", 1, False)
            await store.add(event, lambda: picture(0), tally)
        return [await store.read(each) for each in (f"{name}.jpg", "mine.jpg")]

    tally = Tally()
    (tmp_path / "mine.jpg").write_text("a user's own")
    for numbers in (range(5), [5]):
        newest, other = asyncio.run(add(numbers))
        assert newest.startswith(b"\xff\xd8") and other is None
    kept = sorted(path.name[-5:] for path in tmp_path.iterdir())
    assert kept == ["3.jpg", "4.jpg", "5.jpg", "e.jpg"]
