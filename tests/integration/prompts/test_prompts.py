"""A detector with text prompts, through each of its interfaces. Its weights are random."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import pytest
import yaml
from benchmarks.fixtures.traffic import wait_for
from playwright.sync_api import expect

import boxcar
from boxcar.build.calibration import Calibration
from boxcar.build.pipelines.stages import _crops_in
from boxcar.repository.store import Repository

from tests.support.browser import give
from tests.support.gateways import gateway_on
from tests.support.in_process import error_line, run
from tests.support.project import CPU
from tests.support.scenes import assert_finds, encoded, scene
from tests.support.tiny_owl import write_owl
from tests.support.tiny_stages import PLAIN, classifier, write_pipeline

IMAGE = encoded(scene())
RANDOM = CPU | {"no_verify": True}
THREE = ["cat", "dog", "hard hat"]


@pytest.fixture(scope="module")
def owl(tmp_path_factory):
    return write_owl(tmp_path_factory.mktemp("prompts") / "owl")


@pytest.fixture(scope="module")
def gateway(triton, owl):
    root, folder = owl.with_name("r"), owl.parent
    boxcar.build(owl, root, **RANDOM)
    colour = {"model": classifier(folder / "colour.onnx"), "task": "classify", "for": ["dog"]}
    then = {
        "colour": colour | PLAIN | {"labels": ["red", "green", "blue"]},
        "parts": {
            "model": owl,
            "task": "detect",
            "classes": "ear",
            "for": "dog",
            "no_verify": True,
        },
    }
    file = write_pipeline(folder / "pets.yaml", owl, then, classes=["cat", "dog"], confidence=0.2)
    boxcar.build(file, root, name="pets", class_confidence="cat=0.99", **RANDOM)
    with gateway_on(root, f"--streams-overlay={folder}/changes.json") as running:
        yield running


@pytest.fixture(scope="module")
def client(gateway):
    with boxcar.Client(gateway.served.url) as connected:
        yield connected


def test_a_label_is_its_phrase_and_an_id_is_its_place(client):
    found = client.detect(IMAGE, classes=THREE)
    assert set(found.labels) == set(THREE)
    assert [THREE[each] for each in found.class_ids] == list(found.labels)
    backwards = client.detect(IMAGE, classes=THREE[::-1])
    assert list(backwards.labels) == list(found.labels)
    assert list(backwards.class_ids) == list(2 - found.class_ids)


def test_a_repeated_phrase_keeps_the_places_of_the_others(client):
    found = client.detect(IMAGE, classes="cat,cat,dog")
    assert set(zip(found.class_ids, found.labels, strict=True)) == {(0, "cat"), (2, "dog")}


def test_a_phrase_in_a_list_may_hold_a_comma(client):
    assert set(client.detect(IMAGE, classes=["big, red"], confidence=0).labels) == {"big, red"}


def test_clients_with_other_phrases_get_what_they_would_alone(client, gateway):
    lists = [[f"cat {number}", "dog"] for number in range(24)]
    with boxcar.Client(gateway.served.grpc_url) as other, ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda each: other.detect(IMAGE, classes=each), lists))
    for phrases, found in zip(lists, together, strict=True):
        alone = client.detect(IMAGE, classes=phrases)
        assert list(found.labels) == list(alone.labels) and len(found)
        np.testing.assert_allclose(found.scores, alone.scores, atol=1e-5)


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        ("", "Give a list as the option classes"),
        ("cat,abcdefghijklmno", "has 15 tokens, and this model reads at most 14"),
        ("cat<|endoftext|>dog", "cannot read the phrase"),
        (",".join(map(str, range(513))), "513 phrases, and the limit is 512"),
    ],
    ids=["none", "long", "end mark", "many"],
)
def test_what_it_cannot_read_whole_is_refused(classes, words, gateway):
    assert words in gateway.call(
        "POST", f"/detect?{urlencode({'classes': classes})}", IMAGE
    ).refused(400)


def test_it_is_ready_without_phrases_and_says_that_it_takes_them(gateway):
    assert gateway.get("/ready").status == 200
    listed = {
        each["name"]: (each["prompts"], each["labels"]) for each in gateway.get("/models").json
    }
    assert listed == {"detect": (True, []), "pets": (True, ["cat", "dog"])}


def test_clients_add_no_metrics(client, gateway):
    before = gateway.served.metric("boxcar_class_detections_total", "(others)")
    assert len(client.detect(IMAGE, classes="secret", confidence=0))
    wait_for(lambda: gateway.served.metric("boxcar_class_detections_total", "(others)") > before)
    assert not gateway.served.metric("boxcar_class_detections_total", "secret")


@pytest.mark.parametrize("phrases", [None, ["hard hat", "cat", "a", "Dog"], ["hard hat"]])
def test_a_pipeline_follows_its_phrases_by_name(phrases, gateway):
    with boxcar.Client(gateway.served.url, "pets") as client:
        found = client.detect(IMAGE, classes=phrases)
    phrases = phrases or ["cat", "dog"]
    is_dog = np.char.lower(found.labels.astype(str)) == "dog"
    assert len(found) and is_dog.any() == (len(phrases) > 1)
    assert "cat" not in found.labels  # its own threshold stays with it
    assert list(found.attributes["colour"].values != "") == list(is_dog)
    assert [[*phrases, "ear"][each] for each in found.class_ids] == list(found.labels)
    assert set(found.parents[found.labels == "ear"]) <= set(np.flatnonzero(is_dog))
    assert ("ear" in found.labels) == is_dog.any()


def test_a_stream_has_phrases_of_its_own_for_its_zones_and_stages(gateway, rtsp, video):
    zones = {"all": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]], "classes": ["dog"]}}
    source = rtsp.url("yard")
    stream = {"source": source, "model": "pets", "zones": zones, "track": {"confidence": 0.1}}
    refused = gateway.call("PUT", "/streams/yard", stream | {"options": {"classes": "cat"}})
    assert "unknown class 'dog'" in refused.refused(400)
    bare = gateway.call("PUT", "/streams/yard", stream | {"model": "detect"})
    assert "Give a list" in bare.refused(400)
    stream["options"] = {"classes": ["hard hat", "a", "dog"]}
    with (
        rtsp.camera("yard", video, 10),
        gateway.events() as events,
        gateway.stream("yard", **stream),
    ):
        entered = next(e for frame in events for e in frame["events"] if e["type"] == "entered")
    assert entered["label"] == "dog"
    assert entered["attributes"]["parts"]["value"] == "ear"
    assert entered["attributes"]["colour"]["value"] in ("red", "green", "blue")


def test_a_phrase_stays_text_in_what_detect_writes(gateway, photo, tmp_path):
    phrases = ["=1+1", "../up", "a: [b"]
    outputs = ["--csv=o.csv", "--crops=crops", "--dataset=set", "--confidence=0"]
    url = f"--url={gateway.served.url}"
    done = run("detect", photo, url, f"--classes={','.join(phrases)}", *outputs, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with (tmp_path / "o.csv").open(encoding="utf-8-sig") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {"'=1+1", *phrases[1:]}
    assert len(list((tmp_path / "crops").iterdir())) == 3 and not (tmp_path / "up").exists()
    names = yaml.safe_load((tmp_path / "set/data.yaml").read_text())["names"]
    assert list(names.values()) == phrases
    assert "Give a list" in error_line(run("detect", photo, url), 2)


def test_eval_asks_for_the_annotated_classes(client, gateway, photo, tmp_path):
    found = client.detect(photo, classes=THREE, confidence=0.001)
    objects = [
        {
            "id": number,
            "image_id": 1,
            "category_id": int(class_id),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
        }
        for number, (class_id, (x1, y1, x2, y2)) in enumerate(
            zip(found.class_ids, found.boxes.tolist(), strict=True), 1
        )
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(THREE)]
    images = [{"id": 1, "file_name": photo.name, "width": 256, "height": 256}]
    truth = {"images": images, "categories": categories, "annotations": objects}
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    flags = [f"--url={gateway.served.url}", "--annotations=truth.json", "--images=.", "--json"]
    done = run("eval", *flags, cwd=tmp_path)
    assert json.loads(done.stdout)["models"][0]["AP"] > 99


@pytest.mark.thorough
def test_the_page_takes_phrases_and_shows_them_as_text(browser, gateway):
    page = browser.new_page()
    page.goto(gateway.url)
    give(page, IMAGE)
    expect(page.locator("#error")).to_contain_text("Type what to find")
    page.get_by_label("What to find").fill("<b>cat</b>")
    page.get_by_label("What to find").press("Enter")
    expect(page.locator("#found td").first).to_have_text("<b>cat</b>")
    expect(page.locator("#picture img")).to_have_js_property("naturalWidth", 256)
    expect(page.locator("#curl")).to_contain_text("classes=%3Cb%3Ecat")
    page.close()


@pytest.mark.thorough
def test_a_killed_text_encoder_fails_no_request(client, gateway):
    expected = client.detect(IMAGE, classes=THREE)
    gateway.served.process_of("detect@_text").kill()
    assert list(client.detect(IMAGE, classes=THREE).labels) == list(expected.labels)


@pytest.mark.thorough
def test_from_phrases_to_a_trained_detector_and_back(triton, owl, tiny_model, tmp_path):
    root = boxcar.build(owl, tmp_path / "r", **RANDOM)
    at = f"--repository={root}"
    with gateway_on(root) as gateway, boxcar.Client(gateway.served.url) as client:
        wait = ["--wait", f"--url={gateway.served.url}"]
        too_long = run("configure", "detect", at, "--classes=abcdefghijklmno")
        assert "15 tokens" in error_line(too_long, 2)
        assert run("configure", "detect", at, "--classes=red,green", *wait).returncode == 0
        assert set(client.detect(IMAGE).labels) <= {"red", "green"}
        boxcar.build(tiny_model, root, stage=True, **CPU)
        assert "takes no text prompts" in run("promote", "detect", at).stderr
        assert run("promote", "detect", at, "--allow-class-changes", *wait).returncode == 0
        assert_finds(client.detect(IMAGE))  # blue too, as the phrases are no filter
        assert not list(root.glob("*@*"))
        assert run("rollback", "detect", at, *wait).returncode == 0
        assert set(client.detect(IMAGE, classes="cat", confidence=0).labels) == {"cat"}
    assert Repository(root).manifest("detect", 2).labels == ("red", "green")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "merges.txt").unlink(), "its tokenizer cannot be read"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "weights are damaged"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "Save its processor"),
        (
            lambda folder: (folder / "preprocessor_config.json").write_text(
                '{"do_center_crop": true}'
            ),
            "do_center_crop: True",
        ),
    ],
)
def test_a_folder_that_cannot_be_followed_is_refused(spoil, words, tmp_path):
    spoil(folder := write_owl(tmp_path / "owl"))
    with pytest.raises(boxcar.ModelError, match=words):
        boxcar.build(folder, tmp_path / "r", **RANDOM)


def test_inspect_reads_the_phrases_of_a_pipeline(owl, tmp_path):
    ears = {"model": owl, "task": "detect", "classes": "ear", "for": "dog", "no_verify": True}
    keys = {"classes": ["cat", "dog"], "no_verify": True}
    done = run("inspect", write_pipeline(tmp_path / "pets.yaml", owl, {"parts": ears}, **keys))
    assert "the phrases of each request; by default: cat, dog" in done.stdout, done.stderr
    assert "dog from the first model" in done.stdout and "text prompts: ear" in done.stdout


def test_inspect_offers_no_labels_and_no_contract(owl, tmp_path):
    assert "each request; --classes sets a default" in run("inspect", owl, "--no-verify").stdout
    drafted = run("inspect", owl, f"--write-contract={tmp_path}/c.yaml")
    assert "cannot describe text prompts" in error_line(drafted, 2)


@pytest.mark.thorough
def test_doctor_tries_it_with_no_phrases_given(triton, owl):
    report = json.loads(run("doctor", owl, "--no-verify", "--json").stdout)
    tried = [each for each in report["backends"] if each["available"] and each["device"] == "cpu"]
    assert tried and [each["failure"] for each in tried] == [None] * len(tried)
    assert all(each["trial"]["agreement"] > 0.99 for each in tried)


def test_annotations_are_scored_on_the_default_phrases_alone(owl, client, photo, tmp_path):
    found = client.detect(photo, classes="cat", confidence=0.001)
    boxes = ([x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in found.boxes.tolist())
    objects = [{"id": n, "image_id": 1, "category_id": 1, "bbox": b} for n, b in enumerate(boxes)]
    images = [{"id": 1, "file_name": photo.name, "width": 256, "height": 256}]
    truth = {"images": images, "categories": [{"id": 1, "name": "cat"}], "annotations": objects}
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    keys = {"annotations": "truth.json", "sample": str(photo.parent), "no_verify": True}
    file = write_pipeline(tmp_path / "cats.yaml", owl, {}, classes="cat", **keys)
    recipes = json.loads(run("inspect", file, "--json").stdout)["recipes"]
    assert next(each["ap"] for each in recipes if each["chosen"]) > 95
    file = write_pipeline(tmp_path / "none.yaml", owl, {}, **keys)
    assert "no phrases to score" in run("inspect", file).stderr


def test_a_stage_is_calibrated_on_the_objects_of_the_default_phrases(gateway, owl, photo):
    with boxcar.Client(gateway.served.url, "pets") as client:
        found = client.detect(photo)
    dogs = found.boxes[found.labels == "dog"][:8]
    repository = Repository(owl.with_name("r"))
    built = repository.manifest("pets", 1)
    graphs = repository.graph("pets", 1), repository.stage_graphs("pets", 1)
    crops = list(_crops_in(Calibration({"": photo}), built.then[0], built, *graphs))
    assert len(crops) == len(dogs) > 0
    sizes = [crop.shape[1::-1] for crop in crops]
    np.testing.assert_allclose(sizes, dogs[:, 2:] - dogs[:, :2], atol=2)


def test_eval_takes_unnamed_ids_as_places_in_its_phrases(client, gateway, photo, tmp_path):
    found = client.detect(photo, classes=THREE, confidence=0.001)
    starts, ends = found.boxes[:, :2] / 256, found.boxes[:, 2:] / 256
    rows = np.column_stack([found.class_ids, (starts + ends) / 2, ends - starts])
    (tmp_path / "truth").mkdir()
    np.savetxt(tmp_path / f"truth/{photo.stem}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    flags = [f"--url={gateway.served.url}", "--annotations=truth", "--images=.", "--json"]
    done = run("eval", *flags, f"--classes={','.join(THREE)}", cwd=tmp_path)
    assert json.loads(done.stdout)["models"][0]["AP"] > 99


@pytest.mark.thorough
@pytest.mark.parametrize("classes", [None, "cat,dog"])
def test_promote_finds_phrases_for_a_version_with_no_default(classes, triton, owl, photo, tmp_path):
    root = boxcar.build(owl, tmp_path / "r", **RANDOM)
    boxcar.build(owl, root, stage=True, classes=classes, max_queue=99, **RANDOM)
    done = run("promote", "detect", f"--repository={root}", f"--images={photo}", "--json")
    assert done.returncode == 0, done.stderr
    assert Repository(root).history("detect").entry(2).comparisons[-1]["agreement"] == 1
