import json

import pytest

import boxcar
from boxcar.build.coco import COCO_80, COCO_91
from boxcar.build.inspection import inspect_model
from boxcar.build.label_file import read_label_file
from boxcar.build.settings import BuildSettings

from tests.support import tiny_models as tiny

NAMES = ["traffic light", "no", "Café"]
LINES = "\n".join(NAMES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LINES.encode()),
        ("a.txt", (LINES + "\n\n").replace("\n", " \r\n").encode("utf-8-sig")),
        ("a.txt", LINES.encode("utf-16")),
        ("a.names", "# classes\n0: traffic light\n1: no\n2: Cafe\u0301\n".encode()),
        ("a.txt", '0\t"traffic light"\n2\t"Café"\n1\t"no"'.encode()),
        ("a.txt", ", ".join(NAMES).encode()),
        ("a.txt", str(NAMES).encode()),
        ("a.json", json.dumps(NAMES).encode()),
        ("a.txt", f"\x1b[32m{LINES}\x1b[0m".encode()),
        ("a.json", json.dumps({"id2label": dict(enumerate(NAMES))}).encode()),
        ("a.json", json.dumps({name: i for i, name in enumerate(NAMES)}).encode()),
        (
            "a.json",
            json.dumps(
                {"categories": [{"id": i, "name": n} for i, n in enumerate(NAMES)]}
            ).encode(),
        ),
        ("a.yaml", "path: x\nnc: 3\nnames: [traffic light, no, Café]\n".encode()),
        ("a.yml", "names:\n  0: traffic light # a note\n  1: no\n  2: 'Café'\n".encode()),
    ],
)
def test_as_people_save_them(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert read_label_file(tmp_path / name) == dict(enumerate(NAMES))


def test_names_that_start_with_numbers(tmp_path):
    (tmp_path / "a.txt").write_text("30 km/h\n50 km/h\n")
    assert read_label_file(tmp_path / "a.txt") == {0: "30 km/h", 1: "50 km/h"}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.txt", b"a\nb\n", "3 classes but .* has 2 names"),
        ("a.txt", b"1 a\n2 b\n3 c\n", "numbers its classes from 1"),
        ("a.txt", b"\n", "no names"),
        ("a.txt", "人\n車\n犬".encode("shift_jis"), "Save it as UTF-8"),
        ("a.txt", LINES.encode("cp1252"), "Save it as UTF-8"),
        ("a.txt", LINES.encode("utf-16-le"), "Save it as UTF-8"),
        ("a.txt", LINES.encode("utf-32"), "Save it as UTF-8"),
        (
            "a.yaml",
            "path: datasets/street\nnames: [行人, 汽车, bus]".encode("gbk"),
            "Save it as UTF-8",
        ),
        ("a.yaml", b"names:\n  0: a\n  0: b\n  2: c", "given twice"),
        ("a.json", b'["a", "b"\n"c"', "line 2"),
        ("a.json", b'{"0": "a", "1": "b", "note": "c"}', "'note' is not a class id"),
        ("a.json", b'[\n// mine\n"a", "b", "c"]', "line 2: not valid JSON"),
        ("a.txt", b"```\na\n```", "line 1: ``` is Markdown"),
        ("a.yaml", "nc: 3\nnames: [“a”, “b”, “c”]".encode(), "line 2: it has a curly quote"),
        ("a.yaml", b"names:\n\t0: a\n\t1: b\n\t2: c", "line 2: .* Indent with spaces"),
        ("a.json", b'{"path": "x"}', "no list of names"),
    ],
)
def test_refusals(name, content, said, tiny_model, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(boxcar.ModelError, match=said):
        inspect_model(tiny_model, BuildSettings(labels=tmp_path / name))


def test_config_beside_the_model(tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}))
    found = inspect_model(tiny.detr(tmp_path / "onnx/model.onnx"), BuildSettings())
    assert (list(found.labels), found.labels_from) == (NAMES, "config.json")


def test_cocos_names(shared):
    assert list(COCO_80) == (shared / "models/coco80.txt").read_text().splitlines()
    categories = json.loads((shared / "data/coco/instances.json").read_text())["categories"]
    assert all(COCO_91[category["id"]] == category["name"] for category in categories)
