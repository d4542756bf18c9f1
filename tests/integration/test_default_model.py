"""DETR-ResNet-50. Its tests share a file, so that it is converted only once."""

import json
import os
import shutil

import pytest
from PIL import Image

import boxcar
from boxcar.build import tuning
from boxcar.cli.connection import default_port_answers

from tests.support.golden import golden_share
from tests.support.in_process import run
from tests.support.project import CPU, FREE, ROOT, missing


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "usable_cores", lambda: 2)
        root = boxcar.build(repository=tmp_path_factory.mktemp("default"), **CPU)
    yield root
    shutil.rmtree(root)


def test_golden_boxes_of_the_default_model(triton, shared, built):
    count = None if os.environ.get("ALL_GOLDEN") else 5  # all of them take minutes
    with boxcar.serve(repository=built, **FREE) as server:
        assert golden_share(boxcar.Client(server.url), shared, "detr", count, 0.05, 2) >= 0.98


@pytest.mark.thorough
def test_starts_a_server_when_none_answers(triton, tmp_path):
    if default_port_answers():
        missing("needs the default port to be free")
    from matplotlib import cbook

    Image.open(cbook.get_sample_data("grace_hopper.jpg")).save(tmp_path / "photo.jpg")
    done = run("detect", tmp_path / "photo.jpg", "--json")
    assert "one is started for this run" in done.stderr
    assert {"person", "tie"} <= {
        found["label"] for found in json.loads(done.stdout)[0]["detections"]
    }


def test_the_committed_repository_is_what_build_writes(built):
    """For the default model on two cores. To refresh it, run `boxcar build` on such a machine."""
    committed = ROOT / "model_repository"
    assert {each.name for each in committed.iterdir()} == {each.name for each in built.iterdir()}
    for path in [*built.glob("*/config.pbtxt"), built / "blank/1/model.py"]:
        assert path.read_text() == (committed / path.relative_to(built)).read_text()
