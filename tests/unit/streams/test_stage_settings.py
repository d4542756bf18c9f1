"""The stages' settings, as people write them."""

import numpy as np
import pytest

from boxcar.core.errors import FileError
from boxcar.core.options import OptionReader, Options
from boxcar.streams.pipeline import Thresholds
from boxcar.streams.streams_file import StreamsFile

from tests.support.stages import LABELS, detections, stream_of, thing

SQUARE = "polygon: [[0, 0], [1, 0], [1, 1], [0, 1]]"


def read(tmp_path, text):
    (tmp_path / "s.yaml").write_text(f"- id: yard\n  source: rtsp://camera/main\n  {text}\n")
    file = StreamsFile.read(tmp_path / "s.yaml")
    file.check({"detect": LABELS}, {}, {})
    return file.streams["yard"]


def test_what_is_shown_can_be_sent_back(tmp_path):
    stream = read(
        tmp_path,
        "track: yes\n  publish: Events\n  collect: {unsure: true}\n  zones:\n"
        "    Tür 1: {polygon: [[.1, 0], [1, 0], ['1', 1], [.1, 0]],"
        " classes: car, anchor: centre, dwell: }\n"
        "  lines:\n    7: {points: [[0, 0.5], [1, 0.5]], classes: [0, Cell_Phone]}",
    )
    assert stream.zones["Tür 1"].polygon[::2] == ((0.1, 0), (1, 1)) and stream.track
    assert stream_of(**stream.to_dict() | {"source": stream.source.location}) == stream


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("zones:\n    a: {polygon: [[0, 0], [640, 0], [9, 9]]}", 4, "in fractions of the picture"),
        ("zones:\n    a: {polygon: [[0, 0], [1, 0], [0, 1], [1, 1]]}", 4, "'a': its sides cross"),
        ("zones:\n    a: {polygon: [[0, 0], [0.5, 0.5], [1, 1]]}", 4, "no area"),
        ("zones:\n    a: {polygon: [0, 0, 1, 0, 1, 1]}", 4, "3 to 64 corners"),
        ("zones:\n    a: {points: [[0, 0], [1, 1]]}", 4, "'points' is not a setting of the zone"),
        ("zones:\n    a: {dwell: 3}", 4, "has no polygon"),
        ("zones:\n    a: [[0, 0], [1, 0], [1, 1]]", 4, "takes settings, like {polygon:"),
        (f"zones:\n    a: {{{SQUARE}, dwell: 30s}}", 4, "a number of seconds"),
        (f"zones:\n    a: {{{SQUARE}, dwell: 3, ignore: true}}", 4, "nothing dwells"),
        (f"zones:\n    a: {{{SQUARE}, classes: [persn]}}", 4, "nearest class is 'person'"),
        (
            f"options: {{classes: car}}\n  zones:\n    a: {{{SQUARE}, classes: person}}",
            5,
            "leaves out",
        ),
        (f"zones:\n    - {{{SQUARE}}}", 3, "zones must be names"),
        ("lines:\n    a: {points: [[0, 0], [0, 0]]}", 4, "the same"),
        ("lines:\n    a: {points: [[0, 0], [1, 1], [1, 0]]}", 4, "two points"),
        ("track: maybe", 3, "track must be true, false"),
        ("track: {patience: -1}", 3, "track's patience must be"),
        ("publish: all", 3, "frames or events"),
        ("collect: true", 3, "it has no rule"),
        ("collect: {unsure: [0.5, 0.2]}", 3, "lower score first"),
        ("collect: {random: 0.1, folder: /tmp}", 3, "'folder' is not a setting of collect"),
        ("snapshots: /tmp", 3, "snapshots must be true or false"),
    ],
)
def test_a_fault_names_its_line_and_its_cause(tmp_path, text, line, message):
    with pytest.raises(FileError, match=f"line {line}: ") as caught:
        read(tmp_path, text)
    assert message in str(caught.value)


def test_lowered_thresholds_publish_what_the_streams_own_would():
    given = {
        "Confidence": "0.5",
        "class-confidence": "car=0.3",
        "max_detections": "2",
        "iou": "0.6",
    }
    reader = OptionReader(LABELS)
    thresholds = Thresholds(given, reader.read(given, Options()), 0.1)
    asked = reader.read(thresholds.parameters, Options(class_confidence=((0, 0.9),)))
    assert (asked.lowest_confidence, asked.class_confidence, asked.iou) == (0.1, (), 0.6)
    rows = [("person", 0.5), ("person", 0.4), ("car", 0.35), ("car", 0.3)]
    found = detections([thing(0.5, label=label, score=score) for label, score in rows])
    assert np.flatnonzero(thresholds.passed_by(found)).tolist() == [0, 2]
