"""Models that look at the whole image, on a real Triton."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from benchmarks.fixtures.traffic import wait_for
from PIL import Image
from playwright.sync_api import expect

import boxcar
from boxcar.client.statistics import totals_of

from tests.support import tiny_stages as tiny
from tests.support.gateways import serving, write_pictures
from tests.support.in_process import error_line, run
from tests.support.project import CPU
from tests.support.scenes import NAMES, encoded

RED, BLUE = (Image.new("RGB", (64, 48), colour) for colour in ("red", "blue"))
LONG_TEXT = "RGB" * 6


def build_numbers(folder, weights, **more):
    model = tiny.regressor(folder / "n.onnx", weights, (0, 0))
    settings = {"name": "numbers", "task": "regress", **tiny.PLAIN, **CPU}
    boxcar.build(model, folder / "models", **settings, **more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    colours = {"task": "classify", "labels": NAMES, "max_queue_delay": 20, **tiny.PLAIN}
    boxcar.build(tiny.classifier(folder / "c.onnx"), folder / "models", **colours, **CPU)
    boxcar.build(tiny.reader(folder / "r.onnx"), folder / "models", name="text", task="read", **CPU)
    build_numbers(folder, np.eye(3, 2))
    write_pictures(folder / "clip.mp4", [RED] * 10)
    (folder / "photos").mkdir()
    RED.save(folder / "photos/a.png")
    BLUE.save(folder / "photos/b.png")
    return folder


@pytest.fixture(scope="module")
def gateway(triton, folder):
    with serving(folder / "models", folder, [{"id": "door", "source": "clip.mp4"}]) as running:
        yield running


def test_clients_share_batches_and_each_gets_its_own_answer(gateway):
    def check(seed):
        pixels = np.random.default_rng(seed).integers(0, 256, (1, 2, 3), np.uint8)
        side = seed % 2
        image = pixels.repeat(20 + seed, 0).repeat(10 + seed, 1)
        found = client.detect(image, region=[side / 2, 0, side / 2 + 0.5, 1])
        expected = tiny.probabilities(pixels[:, [side]])
        assert found.labels.tolist() == [NAMES[expected.argmax()]]
        assert found.scores[0] == pytest.approx(expected.max(), abs=1e-5)

    with boxcar.Client(gateway.served.grpc_url) as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(48)))
    assert totals_of(gateway.served.address, "detect_detector").mean_batch > 1


def test_a_reader_reads_long_lines_among_short_ones(gateway):
    texts = ["RGB", LONG_TEXT, "BR", LONG_TEXT[::-1]] * 4
    lines = [tiny.stripes(text, 16 * len(text)) for text in texts]
    with boxcar.Client(gateway.served.url, "text") as client:
        answers = list(client.detect_many(lines, confidence=0.5))
    assert [found.attributes["text"].values[0] for found in answers] == texts
    ran = [totals_of(gateway.served.address, m).succeeded for m in ("text", "text_detector")]
    assert ran[1] > ran[0]


def test_detect_writes_its_outputs_and_refuses_what_needs_objects(gateway, folder, tmp_path):
    detect = ("detect", folder / "photos", "--url", gateway.served.url)
    files = [f"--{each}={tmp_path}/{each}" for each in ("csv", "coco", "crops", "annotate")]
    assert run(*detect, *files).returncode == 0
    rows = csv.DictReader((tmp_path / "csv").read_text("utf-8-sig").splitlines())
    assert [(row["label"], row["class"]) for row in rows] == [("red", "red"), ("blue", "blue")]
    assert len(json.loads((tmp_path / "coco").read_text())["annotations"]) == 2
    assert sorted(each.name for each in (tmp_path / "crops").iterdir()) == ["blue", "red"]
    assert "numbers: 1, 0" in run(*detect, "--model=numbers").stdout
    for flag in ("--tile=64", f"--dataset={tmp_path}/dataset"):
        assert "finds no objects" in error_line(run(*detect, flag), 2)
    tracked = run("detect", folder / "clip.mp4", "--url", gateway.served.url, "--track")
    assert "Tracking needs a detector" in error_line(tracked, 2)


def test_the_gateway_answers_with_one_row_and_refuses_tiles(gateway):
    tasks = {each["name"]: each["task"] for each in gateway.get("/models").json}
    assert tasks == {"detect": "classify", "numbers": "regress", "text": "read"}
    (row,) = gateway.call("POST", "/detect", encoded(BLUE)).json
    assert (row["label"], row["box"]) == ("blue", [0, 0, 64, 48])
    assert "no objects" in gateway.call("POST", "/detect?tile=64", encoded(BLUE)).refused(400)
    assert gateway.get("/ready").status == 200


@pytest.mark.parametrize(
    "setting", [{"track": True}, {"zones": {"a": {"polygon": [[0, 0], [1, 0], [1, 1]]}}}]
)
def test_a_stream_classifies_its_frames_and_cannot_track(gateway, setting):
    wait_for(lambda: gateway.status("door")["published"] == 10)
    settings = {"source": "rtsp://127.0.0.1:9/none", "paused": True, **setting}
    assert "finds no objects" in gateway.call("PUT", "/streams/other", settings).refused(400)


def test_the_page_shows_the_value(gateway, browser):
    with browser.new_page() as page:
        page.goto(gateway.url)
        expect(page.locator("#version")).to_contain_text("detect")
        page.locator("#file").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": encoded(RED)}
        )
        expect(page.locator("#found td").first).to_have_text("red")
        page.locator("#model").select_option("numbers")
        expect(page.locator("#found td").first).to_have_text("image, numbers: 1, 0")


@pytest.mark.thorough
def test_a_promotion_compares_vectors_and_can_be_rolled_back(gateway, folder):
    def numbers():
        (row,) = gateway.call("POST", "/models/numbers/detect", encoded(RED)).json
        return row["attributes"]["numbers"]["value"]

    where = ("numbers", "--repository", folder / "models", "--wait")
    promote = ("promote", *where, "--on-server", "--images", folder / "photos")
    build_numbers(folder, -np.eye(3, 2), stage=True)
    assert "Its agreement is 0.500" in run(*promote, "--min-agreement=0.9").stderr
    assert "finds no objects" in error_line(run(*promote, "--annotations", folder), 2)
    assert run(*promote, "--min-agreement=0.4").returncode == 0
    assert numbers() == [-1, 0]
    assert run("rollback", *where).returncode == 0
    assert numbers() == [1, 0]
