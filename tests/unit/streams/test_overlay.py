import pytest

from boxcar.core.errors import FileError, UsageError
from boxcar.streams.overlay import Overlay

from tests.support.stages import EVERYWHERE, stream_of


@pytest.mark.parametrize(
    "part",
    [
        '"lines": {"gate": {"points": [[0, 0.5], [1, 0.5]], "dwell": null}}',
        '"zones": {"door": {"polygon": [[0, 0], [1, 0], [1, 1]], "points": null}}',
        '"track": {"colour": null}, "motion": {"colour": null}',
        '"collect": {"unsure": true, "colour": null}',
    ],
)
def test_a_stored_null_under_an_unknown_key_is_passed_over(part, tmp_path):
    path = tmp_path / "o.json"
    path.write_text(
        f'{{"format_version": 2, "streams": {{"a": {{"source": "rtsp://h/x", {part}}}}}}}'
    )
    assert Overlay.read(path, {}).streams()["a"].to_dict()[part.split('"')[1]]


def test_format_1_overlays_open(tmp_path):
    path = tmp_path / "o.json"
    path.write_text(
        '{"format_version": 1, "streams": {"gone": null, "a": {"source": "rtsp://h/x",'
        ' "model": "m", "options": {"iou": 0.5}, "max_fps": 2, "metadata": [1]}}}'
    )
    assert (
        Overlay.read(path, {}).streams()["a"].to_dict().items()
        >= {
            **{"id": "a", "source": "rtsp://h/***", "model": "m"},
            **{"options": {"iou": 0.5}, "max_fps": 2, "metadata": [1]},
            **{"certificate": None, "verify_tls": True, "motion": None},
        }.items()
    )
    assert Overlay.read(path, {}).streams()["a"].source.location == "rtsp://h/x"
    for text, cause in (('{"format_version": 3}', "newer boxcar"), ('{"format_v', "damaged")):
        path.write_text(text)
        with pytest.raises(FileError, match=cause):
            Overlay.read(path, {})


@pytest.mark.parametrize(
    "source",
    [
        "/etc/passwd",
        "file:///etc/passwd",
        "0",
        "/dev/video0",
        "concat:a|b",
        "rtsp://${HOME}/x",
        None,
    ],
)
def test_an_edit_reaches_no_file_device_or_variable(source, tmp_path):
    with pytest.raises(UsageError):
        Overlay.read(tmp_path / "o.json", {}).with_stream("a", {"source": source})


def test_a_patch_leaves_the_other_settings_to_the_base_file(tmp_path):
    path, zones = tmp_path / "o.json", {name: {"polygon": EVERYWHERE} for name in "ab"}
    overlay = Overlay.read(path, {"yard": stream_of(zones=zones, max_fps=5)})
    overlay = overlay.with_patch("yard", {"zones": {"a": None, "b": {"dwell": 3}}, "paused": True})
    overlay.with_patch("yard", {"paused": False}).write()
    stream = Overlay.read(path, {"yard": stream_of(max_fps=2, paused=True)}).stream("yard")
    assert stream == stream_of(max_fps=2, paused=True, zones={"b": zones["b"] | {"dwell": 3}})
    assert Overlay.read(path, {}).streams() == {}


def test_a_patch_keeps_a_password_and_reaches_no_file(tmp_path):
    overlay = Overlay.read(tmp_path / "o.json", {}).with_stream("a", {"source": "rtsp://u:p@h/x"})
    assert overlay.with_patch("a", {"max_fps": 1}).stream("a").source.location == "rtsp://u:p@h/x"
    with pytest.raises(UsageError, match="streams file"):
        overlay.with_patch("a", {"source": "/dev/video0"})
