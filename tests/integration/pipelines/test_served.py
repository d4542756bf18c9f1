"""Pipelines on a real Triton."""

import csv
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from benchmarks.fixtures.harness import BOXCAR, Served, alive, free_address
from benchmarks.fixtures.traffic import wait_for
from playwright.sync_api import expect

import boxcar
from boxcar.client import control
from boxcar.client.statistics import totals_of

from tests.support.gateways import serving, write_pictures
from tests.support.in_process import run
from tests.support.project import CPU
from tests.support.scenes import NAMES, encoded, scene
from tests.support.tiny_stages import probabilities, usual_entries, write_pipeline

BOTH = scene(squares=[("red", 255, (64, 0, 128, 64)), ("blue", 250, (128, 128, 192, 192))])
YARD = {"yard": {"polygon": [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]}}


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    entries = usual_entries(folder)
    parts = {"model": tiny_model, "task": "detect", "margin": 0.5, "for": "blue", "square": True}
    then = entries | {"parts": parts}
    boxcar.build(write_pipeline(folder / "p.yaml", tiny_model, then), folder / "models", **CPU)
    write_pictures(folder / "clip.mp4", [BOTH] * 30)
    return folder


@pytest.fixture(scope="module")
def gateway(triton, folder):
    stream = {"id": "gate", "source": "clip.mp4", "zones": YARD, "options": {"confidence": 0.3}}
    with serving(folder / "models", folder, [stream]) as running:
        yield running


def noisy(seed):
    """A picture whose squares differ from those of any other."""
    random = np.random.default_rng(seed)
    cells = random.permutation(16)[: seed % 9]
    boxes = [
        (x * 64, y * 64, x * 64 + 64, y * 64 + 64) for y, x in map(divmod, cells.tolist(), [4] * 16)
    ]
    pixels = np.array(
        scene(squares=[(random.choice(NAMES), random.integers(150, 220), b) for b in boxes])
    )
    return pixels + random.integers(0, 30, (8, 8, 3), np.uint8).repeat(32, 0).repeat(32, 1)


def test_values_equal_those_of_the_crops_run_directly_under_mixed_load(gateway):
    options = [{}, {"classes": "red"}, {"max_detections": 2}, {"confidence": 0.6}, {"min_size": 99}]

    def check(seed):
        found = client.detect(pixels := noisy(seed), **options[seed % 5])
        colour, vector = found.attributes["colour"], found.attributes["vector"]
        for row in np.flatnonzero(found.parents < 0):
            left, top, right, bottom = found.boxes[row].round().astype(int)
            crop = pixels[top:bottom, left:right]
            quarters = crop.reshape(2, 32, 2, 32, 3).mean(axis=(1, 3)).transpose(2, 0, 1).ravel()
            assert colour.values[row] == NAMES[probabilities(crop).argmax()]
            assert colour.scores[row] == pytest.approx(probabilities(crop).max(), abs=1e-4)
            np.testing.assert_allclose(
                vector.values[row], quarters / np.linalg.norm(quarters), 0, 1e-4
            )
        assert all(found.labels[found.parents[found.parents >= 0]] == "blue")
        return len(found)

    with boxcar.Client(gateway.served.grpc_url) as client, ThreadPoolExecutor(12) as pool:
        counts = list(pool.map(check, range(60)))
    assert 0 in counts and max(counts) > 10
    assert totals_of(gateway.served.address, "detect@colour").mean_batch > 1


def test_the_gateway_and_detect_carry_attributes_and_parents(gateway, tmp_path):
    BOTH.save(tmp_path / "a.png")
    objects = gateway.call("POST", "/detect", encoded(BOTH)).json
    assert [each.get("parent") for each in objects] == [None, None, 1, 1, 1, 1]
    assert [each["attributes"]["text"]["value"] for each in objects[:2]] == ["R", "B"]
    files = (f"--csv={tmp_path}/a.csv", f"--jsonl={tmp_path}/a.jsonl", f"--coco={tmp_path}/a.json")
    assert run("detect", tmp_path / "a.png", "--url", gateway.served.url, *files).returncode == 0
    assert json.loads((tmp_path / "a.jsonl").read_text())["detections"] == objects
    assert len(json.loads((tmp_path / "a.json").read_text())["categories"]) == 6
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["row"], row["parent"], row["text"]) for row in rows[1:3]] == [
        ("1", "", "B"),
        ("2", "1", ""),
    ]
    assert len(json.loads(rows[0]["vector"])) == 12


def test_the_page_shows_them(gateway, browser):
    with browser.new_page() as page:
        page.goto(gateway.url)
        expect(page.locator("#curl")).to_contain_text("confidence=0.25")
        page.locator("#file").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": encoded(BOTH)}
        )
        expect(page.locator("#found")).to_contain_text("blue, colour: blue, text: B")
        expect(page.locator("#found")).to_contain_text("blue in blue (row 2)")
        expect(page.locator("#picture .box").last).to_have_text("red 1.00 | R")


def test_a_visit_is_stored_with_its_tracks_values(gateway, folder):
    wait_for(lambda: gateway.get("/streams/gate/events?type=left").json)
    stored = gateway.get("/streams/gate/events").json
    flags = ("--url", gateway.served.url, "--streams", folder / "streams.yaml", "--json")
    records = json.loads(run("detect", folder / "clip.mp4", *flags).stdout)
    for events in (stored, [event for record in records for event in record["events"]]):
        assert {event["type"] for event in events} == {"entered", "left"}
        for event in events:
            said = {key: each["value"] for key, each in event["attributes"].items()}
            assert (said["colour"], said["parts"], len(said["vector"])) == ("blue", "blue", 12)


def test_it_runs_on_a_bare_triton_by_the_docs_command(triton, folder):
    http, *others = (free_address() for _ in range(3))
    ports = [
        f"--{kind}-port={at.port}"
        for kind, at in zip(("http", "grpc", "metrics"), (http, *others), strict=True)
    ]
    flags = (
        "--model-repository",
        "models",
        "--http-header-forward-pattern",
        "(?i)^boxcar-",
        *ports,
    )
    limited = ("bash", "-c", 'ulimit -s 524288; exec "$@"', "-", *BOXCAR, "triton", *flags)
    with subprocess.Popen(
        limited, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
    ) as bare:
        try:
            wait_for(lambda: control.port_answers(http))
            with boxcar.Client(str(http)) as client:
                assert client.detect(BOTH).attributes["text"].values[:2].tolist() == ["R", "B"]
        finally:
            bare.terminate()


@pytest.mark.thorough
def test_it_is_supervised_and_switched_as_a_whole(triton, tiny_model, tmp_path, faults):
    def build(key, *flags):
        file = write_pipeline(tmp_path / "p.yaml", tiny_model, {key: entries[key]}, max_batch=2)
        assert run("build", file, *where, "--backend=onnxruntime", *flags).returncode == 0

    def crowd():
        return scene(squares=[("red", 255, (0, 0, 256, 256))])

    entries, where = usual_entries(tmp_path), ("--repository", tmp_path / "models")
    entries["colour"]["max_batch"] = 1
    build("colour")
    with (
        Served(*where) as served,
        boxcar.Client(served.url, retry_for=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        # A request with two crops passes one with sixteen that came first.
        faults.add("detect@colour", "execute", 0.1)
        before = len(faults.reached("detect@colour", "execute"))
        slow = pool.submit(client.detect, crowd())
        wait_for(lambda: len(faults.reached("detect@colour", "execute")) > before)
        assert len(client.detect(BOTH)) == 2 and not slow.done()
        faults.add("detect@colour", "execute", "die", times=1)
        assert slow.result().attributes["colour"].values.tolist() == ["red"] * 16
        assert "a process of detect@colour died" in served.log

        build("text", "--stage", "--wait")
        refused = run("promote", "detect", *where)
        assert (
            refused.returncode == 1 and "lacks the second stages" in refused.stderr + refused.stdout
        )
        faults.add("detect@colour", "execute", 0.2)
        slow = pool.submit(client.detect, crowd())
        assert run("promote", "detect", *where, "--allow-class-changes", "--wait").returncode == 0
        assert len(slow.result()) == 16
        assert client.detect(BOTH).attributes.keys() == {"text"}


@pytest.mark.thorough
def test_a_dead_stage_is_replaced_even_if_triton_reaps_it(triton, folder):
    with Served("--repository", folder / "models", "--direct") as served:
        stage = served.process_of("detect@colour")
        with served.unsupervised():
            stage.kill()
            wait_for(lambda: not alive([stage]) and stage.num_threads() == 1)
            # When it is asked, Triton 2.71 reaps the process and refuses. 2.51 does neither.
            with suppress(boxcar.RequestError):
                control.call(served.address, "/v2/models/detect@colour/ready")
        wait_for(lambda: "detect is serving again" in served.log)
        assert "a process of detect@colour died" in served.log
        with boxcar.Client(served.url, retry_for=0) as client:
            assert client.detect(BOTH).attributes["colour"].values[:2].tolist() == ["red", "blue"]


@pytest.mark.thorough
def test_a_frames_crops_go_together_past_the_first_detector_and_the_limit_on_files(
    triton, tiny_model, tmp_path, faults
):
    def ran(model):
        return totals_of(gateway.served.address, model).succeeded

    def play(times):
        assert gateway.call("POST", "/streams/yard/replay").status < 300
        wait_for(lambda: gateway.status("yard")["zones"]["yard"]["left"] == 8 * times)
        return gateway.status("yard")

    then = {"colour": usual_entries(tmp_path)["colour"]}
    file = write_pipeline(tmp_path / "p.yaml", tiny_model, then, max_image_bytes=60_000)
    crowd = scene(squares=[("red", 255, (0, 0, 256, 256))]).resize((1024, 1024), 0)
    write_pictures(tmp_path / "clip.mp4", [crowd] * 5)
    stream = {"id": "yard", "source": "clip.mp4", "zones": YARD}
    with serving(boxcar.build(file, tmp_path / "m", **CPU), tmp_path, [stream]) as gateway:
        wait_for(lambda: gateway.get("/streams/yard/events?type=left").json)
        events = gateway.get("/streams/yard/events?type=entered").json
        assert [each["attributes"]["colour"]["value"] for each in events] == ["red"] * 8
        assert ran("detect@_crops") == 1 and ran("detect_detector") == ran("detect")
        assert "detect@_crops" not in gateway.get("/models").body.decode()

        faults.add("detect@_crops", "execute", "die", times=1)
        status = play(2)
        assert (status["error"], status["failed_crops"]) == (None, 0)
        assert "Reloading detect@_crops: a process of detect@_crops died" in gateway.served.log

        faults.add("detect@_crops", "execute", "fail")
        status = play(3)
        assert "attributes are not kept up to date" in status["error"]
        assert status["failed_crops"] == 16 and status["published"] == 15
        assert len(re.findall("Stream yard: its crops fail", gateway.served.log)) == 1
        metrics = gateway.get("/metrics").body.decode()
        assert 'boxcar_stream_crops_failed_total{stream="yard"} 16' in metrics


def test_a_change_of_colour_is_stored_shown_and_printed(gateway, folder, browser, tmp_path):
    def standing(colour, seconds):
        return [scene(squares=[(colour, 255, (128, 128, 192, 192))])] * 10 * seconds

    clip = write_pictures(folder / "change.mp4", standing("red", 2) + standing("green", 4))
    flags = ("--zone=yard=0,0.5,1,0.5,1,1,0,1", "--dwell=5")
    for url in (gateway.served.url, gateway.served.grpc_url):
        printed = run("detect", clip, "--url", url, *flags).stdout
        said = re.findall(r"\((\w+), \w\) (entered|changed in|dwelling in|left) yard", printed)
        later = [("green", each) for each in ("changed in", "dwelling in", "left")]
        assert said == [("red", "entered"), *later]

    stream = {"id": "yard", "source": str(clip), "zones": YARD}
    with serving(folder / "models", tmp_path, [stream]) as own, browser.new_page() as page:
        wait_for(lambda: own.get("/streams/yard/events?type=left").json)
        (event,) = own.get("/streams/yard/events?type=changed").json
        assert event["previous"] == {"colour": "red", "text": "R"}
        assert event["attributes"]["colour"]["value"] == "green"
        page.goto(own.url)
        page.get_by_role("button", name="History").click()
        expect(page.locator("#history .events")).to_contain_text("changed in yard: colour was red")
