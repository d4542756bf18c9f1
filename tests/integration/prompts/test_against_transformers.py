"""OWL-ViT and OWLv2 against transformers, which runs in an environment of its own."""

import json
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.matching import agreement, rows_of
from PIL import Image

import boxcar
from boxcar.build.hub import HubRepository
from boxcar.build.prompts.owl_folder import tokenizer_in
from boxcar.families.photos.built_in import built_in_photos

from tests.support.environments import MAKERS, makers_python
from tests.support.hand_written import bare_triton
from tests.support.project import CPU
from tests.support.tiny_owl import write_owl

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(1200)]  # it may install PyTorch first

TRAINED = "google/owlvit-base-patch32"
PHRASES = ["cat", "a dog!", "Hard  Hat", "café", "it's 42"]
SIZES = [(451, 300), (200, 333), (96, 96), (60, 41), (700, 150)]


def odd_texts():
    pieces = [
        *PHRASES,
        *"!?'\u2019.-_ 09İßΣ叉车😀\u00a0\u0301",
        "don't",
        "WE'LL",
        "forklift",
        "&amp;",
    ]
    chooser = random.Random(0)
    return ["".join(chooser.choices(pieces, k=chooser.randint(1, 6))) for _ in range(2000)]


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder, hub = tmp_path_factory.mktemp("owl"), HubRepository.named(TRAINED)
    for name in ("config.json", "tokenizer_config.json", "vocab.json", "merges.txt"):
        trained = hub.download(name).parent
    pictures = [folder / f"{width}x{height}.png" for width, height in SIZES]
    for file, size in zip(pictures, SIZES, strict=True):
        Image.fromarray(built_in_photos()[1]).resize(size).save(file)
    request = {
        "models": [write_owl(folder / each, each) for each in ("owlvit", "owlv2")],
        "pictures": pictures,
        "phrases": PHRASES,
        "tokenizers": [trained],
        "texts": odd_texts(),
    }
    (folder / "request.json").write_text(json.dumps(request, default=str))
    files = folder / "request.json", folder / "answer.json"
    subprocess.run([makers_python("pytorch"), MAKERS / "owl.py", *files], check=True)
    return folder, json.loads(files[1].read_text())


def test_the_tokens_are_the_same(theirs):
    ((folder, expected),) = theirs[1]["tokens"].items()
    assert [each.ids for each in tokenizer_in(Path(folder)).encode_batch(odd_texts())] == expected


@pytest.fixture(scope="module")
def bare(triton, theirs):
    folder = theirs[0]
    boxcar.build(folder / "owlvit", folder / "r", name="owlvit", no_verify=True, backend="openvino")
    boxcar.build(folder / "owlv2-saved", folder / "r", name="owlv2", no_verify=True, **CPU)
    with bare_triton(folder / "r") as endpoints:
        yield str(endpoints.http)


@pytest.mark.parametrize("model", ["owlvit", "owlv2"])
def test_every_box_is_the_same_on_a_bare_triton(model, theirs, bare):
    folder, answer = theirs
    for file, rows in answer["rows"][str(folder / model)].items():
        with boxcar.Client(bare, model) as client:
            found = client.detect(file, classes=PHRASES, confidence=0, iou=1)
        expected = np.array(rows)
        expected[:, 2:] = expected[:, 2:].clip(0, found.size * 2)
        expected = expected[(expected[:, 4:] - expected[:, 2:4]).min(axis=1) > 0]  # not padding
        assert abs(len(found) - len(expected)) <= 1 and len(set(expected[:, 0])) > 1
        nearest = np.abs(found.boxes[:, None] - expected[:, 2:]).max(axis=2).argmin(axis=1)
        np.testing.assert_allclose(found.boxes, expected[nearest, 2:], atol=max(found.size) / 500)
        np.testing.assert_allclose(found.scores, expected[nearest, 1], atol=0.01)
        assert (found.class_ids == expected[nearest, 0]).mean() > 0.9


def test_the_golden_boxes_match_while_others_send_other_phrases(triton, shared):
    golden = json.loads((shared / "golden/owlvit.json").read_text())
    paths = [shared / "data/coco/images" / image for image in golden["images"]]
    done = threading.Event()

    def others():
        number = 0
        while not done.is_set():
            own, number = [f"cat {number}", "window frame"], number + 1
            assert set(client.detect(paths[0], classes=own, confidence=0.001).labels) <= {*own}
        return number

    with (
        Served(f"hf:{TRAINED}", "--backend=onnxruntime") as served,
        boxcar.Client(served.url) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        sending = pool.submit(others)
        try:
            options = {"classes": golden["prompts"], "confidence": 0.05, "iou": 0.7}
            found = list(map(rows_of, client.detect_many(paths, concurrency=4, **options)))
        finally:
            done.set()
        assert sending.result() >= 2
    ours = dict(zip(golden["images"], found, strict=True))
    matched, total = agreement(ours, golden["images"], 0.01, 2, min_score=0.08)
    print(f"owlvit: {matched} of {total} boxes match")
    assert matched >= 0.95 * total > 100
