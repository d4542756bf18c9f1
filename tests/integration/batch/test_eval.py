import json

import pytest
from PIL import Image

from tests.support.datasets import COCO, write_dataset
from tests.support.in_process import error_line, run
from tests.support.project import replaced


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path)


@pytest.mark.parametrize("annotations", ["coco.json", "labels/val", "data.yaml"])
def test_known_ap(annotations, data, server):
    flags = [
        "--annotations",
        annotations,
        "--images=images/val",
        "--url",
        server.url,
        "--confidence=0.1",
    ]
    done = run("eval", *flags, "--json", "--plot=pr.png", cwd=data)
    (scores,) = json.loads(done.stdout)["models"]
    half = pytest.approx(100 * 51 / 101, abs=0.01)  # precision 1 at 51 of COCO's 101 recall points
    assert {name: each["AP"] for name, each in scores["by_class"].items()} == {
        "RED": 100,
        "blue": half,
    }
    assert (scores["AP"], scores["AP_medium"], scores["AP_large"]) == (75.25, 75.25, None)
    assert (scores["only_in_annotations"], scores["only_in_model"]) == (["cat"], ["green"])
    assert "left out: cat" in done.stderr
    assert Image.open(data / "pr.png").width > 500


def test_no_detections_and_no_shared_class(data, server):
    flags = ["--annotations=coco.json", "--images=images/val", "--url", server.url]
    assert (
        json.loads(run("eval", *flags, "--json", "--confidence=1", cwd=data).stdout)["models"][0][
            "AP"
        ]
        == 0
    )
    (data / "coco.json").write_text(replaced(replaced(json.dumps(COCO), "RED", "x"), "blue", "y"))
    assert "Build it with --labels" in error_line(run("eval", *flags, cwd=data))


@pytest.mark.thorough
def test_reference_ap_and_comparing_two_models(trained_server, shared):
    coco = shared / "data/coco"
    flags = [
        "--annotations",
        coco / "instances.json",
        "--images",
        coco / "images",
        "--url",
        trained_server.url,
    ]
    table = run("eval", *flags, "--model=nano_v8", "--model=yolox_nano").stdout
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines()[-6:]}
    expected = {"AP": (31.67, 30.43), "AP50": (46.83, 47.22), "AP75": (33.78, 32.45)}
    for name, (first, second) in expected.items():
        assert [float(cell) for cell in rows[name]] == pytest.approx(
            [first, second, second - first], abs=0.3
        )
