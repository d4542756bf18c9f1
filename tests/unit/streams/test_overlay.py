import pytest

from boxcar.core.errors import FileError, UsageError
from boxcar.streams.overlay import Overlay


def test_format_1_overlays_open(tmp_path):
    path = tmp_path / "o.json"
    path.write_text(
        '{"format_version": 1, "streams": {"gone": null, "a": {"source": "rtsp://h/x",'
        ' "model": "m", "options": {"iou": 0.5}, "max_fps": 2, "metadata": [1]}}}'
    )
    assert Overlay.read(path, {}).streams()["a"].to_dict() == {
        **{"id": "a", "source": "rtsp://h/x", "model": "m"},
        **{"options": {"iou": 0.5}, "max_fps": 2, "metadata": [1]},
        **{"certificate": None, "verify_tls": True, "motion": None},
    }
    for text, cause in (('{"format_version": 2}', "newer boxcar"), ('{"format_v', "damaged")):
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
