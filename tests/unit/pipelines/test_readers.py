"""The forms of readers and of their dictionaries, on small graphs that read coloured stripes."""

import json
from functools import partial

import numpy as np
import pytest

import boxcar
from boxcar.families.second_stages.drawn_texts import written
from boxcar.vision.text_rows import rows_of_text

from tests.support import tiny_stages as tiny
from tests.support.tiny_stages import PLAIN, OnCrops

LINE = {"resize": "line"}
INFERENCE_YML = """\
Global:
  model_name: a_reader
PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - MultiLabelEncode: {gtc_encode: NRTRLabelEncode}
  - RecResizeImg:
      image_shape: [3, 8, 64]
  - KeepKeys: {keep_keys: [image]}
PostProcess:
  name: CTCLabelDecode
  character_dict:
  - 7
  - \u3000
  - ':'
"""


@pytest.fixture
def reading(tmp_path, tiny_model):
    """Gives a function from stripes to their text."""

    def build(model, **keys):
        said = OnCrops(tmp_path, tiny_model, it={"model": model, "task": "read", **keys})
        return lambda *stripes: said(tiny.stripes(*stripes))["it"][0]

    return build


@pytest.fixture
def unlisted(reading, tmp_path):
    return partial(reading, tiny.reader(tmp_path / "m.onnx", characters=None))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"softmax": False},
        {"order": (2, 0, 1), "softmax": False},
        {"order": (0, 1, 2), "blank_last": True, "softmax": False},
    ],
)
def test_a_ctc_reader_of_each_layout_gives_each_run_once(reading, tmp_path, form):
    read = reading(tiny.reader(tmp_path / "m.onnx", **form))
    assert (read("RR RGGB "), read(" ")) == ("RRGB", "")


@pytest.mark.parametrize("form", ["BTC", "flat", "B1TC", "ids"])
@pytest.mark.parametrize("padding", [0, 3])
def test_a_slot_reader_of_each_layout_keeps_doubles(reading, tmp_path, form, padding):
    model = tiny.slot_reader(tmp_path / "m.onnx", form, padding)
    assert reading(model, labels="RGB", decoding="slots", **PLAIN)("RR B") == "RRB"


def test_an_attention_reader_stops_at_its_end_mark(reading, tmp_path):
    model = tiny.slot_reader(tmp_path / "m.onnx")
    assert reading(model, labels="RGB", decoding="attention", **PLAIN)("RR B") == "RR"


def test_a_decoding_that_nothing_shows_must_be_given(reading, tmp_path):
    with pytest.raises(boxcar.ModelError, match="`decoding`, which is ctc, slots"):
        reading(tiny.slot_reader(tmp_path / "m.onnx"), labels="RGB", **PLAIN)


def test_a_reader_that_reads_no_drawn_text_needs_a_recipe(unlisted):
    with pytest.raises(boxcar.ModelError, match=r"(?s)no usual recipe makes it read.*resize: line"):
        unlisted(labels="RGB")


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("keys.txt", "\ufeff7\r\n#\r\n:\r\n", "7#:"),
        ("keys.txt", "7\n#\n:\n\n\n", "7#:"),
        ("keys.txt", "7\n\n#\n\n:\n", "7#:"),
        ("keys.txt", "7#:\n", "7#:"),
        ("keys.txt", "7\n\n:\n", "7:"),  # the empty line is a class
        ("keys.txt", "7\n#\n", "7#"),  # the last class is PaddleOCR's space
        ("keys.txt", "blank\n7\n#\n:", "7#:"),
        ("keys.txt", "0 7\n1 #\n2 :\n", "7#:"),
        ("keys.txt", "1: 7\n2: #\n3: :\n", "7#:"),
        ("keys.txt", "7\t1\n#\t2\n:\t3\n", "7#:"),
        ("keys.txt", "7,#,:", "7#:"),
        ("keys.json", '["7", "#", ":"]', "7#:"),
        ("keys.json", '{"7": 1, ":": 3, "#": 2}', "7#:"),
        ("keys.json", '{"0": "7", "1": "#", "2": ":"}', "7#:"),
        ("keys.yaml", "alphabet: '7#:'", "7#:"),
        ("other.yml", INFERENCE_YML, "7\u3000:"),
    ],
)
def test_a_dictionary_in_each_form_gives_the_same_characters(
    unlisted, tmp_path, name, content, text
):
    (tmp_path / name).write_bytes(content.encode())
    assert unlisted(labels=name, **LINE)("RGB ") == text


@pytest.mark.parametrize("alphabet", ["7/B", "7.B", "~7B"])
def test_an_alphabet_may_look_like_a_path(unlisted, alphabet, log):
    assert unlisted(labels=alphabet, **LINE)("RGB ") == alphabet
    assert "It reads no drawn text" in log.text


def test_a_config_beside_it_gives_the_characters_and_the_recipe(unlisted, tmp_path):
    with pytest.raises(boxcar.ModelError, match="does not list its characters"):
        unlisted()
    (tmp_path / "inference.yml").write_text(INFERENCE_YML, encoding="utf-8")
    assert unlisted()("RGB ") == "7\u3000:"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(list("ABCDEFG")), "4 classes, with its blank, but 7 are listed in keys.json"),
        ('{"a": {"b": 1}}', "holds no list"),
        ('["a", ', "Cannot read characters from"),
    ],
)
def test_a_wrong_dictionary_is_refused_with_its_true_count(unlisted, tmp_path, content, message):
    (tmp_path / "keys.json").write_text(content)
    with pytest.raises(boxcar.ModelError, match=message):
        unlisted(labels="keys.json", **LINE)


def test_a_long_line_is_read_in_windows_with_no_character_lost_or_doubled(reading, tmp_path):
    read, random = reading(tiny.reader(tmp_path / "m.onnx")), np.random.default_rng(0)
    for count in (6, 11, 40):
        text = "".join(random.choice(list("RGB"), count))
        assert read("".join(f"{each} " for each in text), 16 * count) == text


@pytest.mark.parametrize(
    ("texts", "rows"), [(["KA 05 MX"], 0), (["KA", "MX 48"], 2), (["A1"] * 3, 3)]
)
def test_the_rows_of_a_crop_are_found(texts, rows):
    lines = [written(each) for each in texts]
    width = max(each.shape[1] for each in lines)
    spare = ((width - each.shape[1]) / 2 for each in lines)
    sides = [(int(each), int(each + 0.5)) for each in spare]
    padded = [np.pad(a, ((0, 0), b, (0, 0)), "edge") for a, b in zip(lines, sides, strict=True)]
    assert len(rows_of_text(np.vstack(padded))) == rows


@pytest.mark.parametrize("shape", [(1, 1), (16, 16), (900, 17), (17, 9000)])
def test_a_flat_crop_of_any_shape_has_no_rows(shape):
    assert rows_of_text(np.zeros((*shape, 3), np.uint8)) == []
