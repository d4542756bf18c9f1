"""streams.yaml, the overlay, and the secrets in them."""

import json
import random
import subprocess
import sys
import time

import pytest

from boxcar.core.errors import FileError, UsageError
from boxcar.streams.overlay import Overlay
from boxcar.streams.passwords import masked, without_passwords
from boxcar.streams.sources.capture import CaptureClock
from boxcar.streams.streams_file import StreamsFile

CLEAN = """\
format_version: 1
streams:
  - id: 010
    source: rtsp://admin:${GATE}@camera.example/main
    max_fps: 2.5
    options: {confidence: 0.5, classes: [red, 2]}
    metadata:
      place: Café Nord
      country: NO
      opens: 12:30
      zip: 01234
      since: 2024-01-02
      floor: 3
      outdoor: true
  - id: clip
    source: clip.mp4
"""
METADATA = {"place": "Café Nord", "country": "NO", "opens": "12:30", "zip": "01234"}
METADATA |= {"since": "2024-01-02", "floor": 3, "outdoor": True}
CAMERA = "- id: a\n  source: rtsp://u:hunter2@h/x\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", "p@ss/w#rd")
    (tmp_path / "clip.mp4").touch()

    def written(text, encoding="utf-8"):
        (tmp_path / "streams.yaml").write_bytes(text.encode(encoding))
        return StreamsFile.read(tmp_path / "streams.yaml")

    return written


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("  ", "\t"), "utf-8"),
        (f"---\n{CLEAN}...\n---\n", "utf-8-sig"),
        (CLEAN.partition("streams:\n")[2], "utf-8"),
        (CLEAN.replace("\n    ", "\n\xa0\xa0\xa0\xa0").replace("main\n", "main\t\n"), "utf-8"),
        (CLEAN.replace("Café Nord", "“Cafe\u0301 Nord”"), "utf-8"),
    ],
    ids=[
        "clean",
        "windows",
        "tabs",
        "markers",
        "bare list",
        "pasted spaces",
        "word processor",
    ],
)
def test_values_are_read_as_they_were_meant(text, encoding, read, tmp_path):
    gate, clip = read(text, encoding).streams.values()
    assert (gate.id, gate.max_fps, gate.metadata) == ("010", 2.5, METADATA)
    assert gate.source.location == "rtsp://admin:p%40ss%2Fw%23rd@camera.example/main"
    assert gate.to_dict()["source"] == "rtsp://***@camera.example/main"
    assert gate.parameters == {"confidence": "0.5", "classes": "red,2"}
    assert (clip.source.kind, clip.source.location) == ("file", str(tmp_path / "clip.mp4"))


def test_a_legacy_encoding_is_not_guessed(read):
    with pytest.raises(FileError, match="Save it as UTF-8"):
        read(CLEAN, "cp1252")


def test_shared_settings_devices_and_no_streams(read):
    shared = "x-a: &a {max_fps: 5, model: a}\nstreams:\n- {<<: *a, id: a, source: 0, model: b}"
    (stream,) = read(shared).streams.values()
    assert (stream.max_fps, stream.model, stream.source.location) == (5, "b", "/dev/video0")
    assert read("streams:\n").streams == read("streams: []").streams == {}
    with pytest.raises(FileError, match="is empty"):
        read("")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (CAMERA + "  maxfps: 5", 3, "nearest is max_fps"),
        (CAMERA + "  max_fps: 0", 3, "above 0"),
        (CAMERA + "  max_fps: 2,5", 3, "like 5 or 0.5"),
        (CAMERA + "  confidence: 0.5", 3, "belongs under options"),
        (CAMERA + "  options: {conf: 0.5}", 3, "nearest is confidence"),
        (CAMERA + CAMERA, 3, "taken on line 1"),
        (CAMERA + "  id: b", 3, "given twice"),
        (CAMERA + "\tmodel: b", 3, "Indent with spaces"),
        (CAMERA + "- id: b", 3, "no source"),
        (CAMERA + "- id: a/b\n  source: 0", 3, "cannot stand in a URL"),
        (CAMERA + "- rtsp://u:hunter2@h/x", 3, "an id and a source"),
        (CAMERA + f"  source rtsp://u:hunter2{'x' * 80}@h/x: 1", 3, "not a stream's setting"),
        (CAMERA + "---\n" + CAMERA, 4, "second document"),
        ("- id: a\n  source: rtsp://u:${ABSENT}@h/x", 2, "ABSENT is not set"),
        ("- id: a\n  source: rtsp://u:hunter2/x@h/x", 2, "Percent-encode"),
        ("- id: a\n  source: u:hunter2@h/x", 2, "is not a file"),
        ("- id: a\n  source: absent.mp4", 2, "'absent.mp4' is not a file"),
        ("- id: a\n  source: 'rtsp://u:hunter2@h/x", 2, "not valid YAML"),
        ("format_version: 2\nstreams: []", 1, "Upgrade"),
        ("cameras:\n" + CAMERA, 1, "write `streams:`"),
    ],
)
def test_an_error_names_its_line_and_no_password(text, line, cause, read):
    with pytest.raises(FileError) as raised:
        read(text)
    assert f"line {line}: " in str(raised.value) and cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_classes_and_models_are_checked_against_the_server(read):
    with pytest.raises(FileError, match=r"line 6: .*nearest class is 'rod'"):
        read(CLEAN).check({"detect": ["rod", "b", "c"]}, {})
    with pytest.raises(FileError, match=r"line 3: no model is named.* a, b"):
        read(CLEAN).check({"a": ["red"], "b": ["red"]}, {})


def test_aliases_cannot_grow_without_end(read):
    doubling = "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    for start, alias in ((f"x-0: &a0 1\n{doubling}", "*a40"), ("x-0: &a [*a]\n", "*a")):
        with pytest.raises(FileError, match="alias"):
            read(f"{start}streams:\n{CAMERA}  metadata: {alias}")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:p@ss/w#rd@10.0.0.1/a", "rtsp://***@10.0.0.1/a"),
        ("http://h/v.cgi?user=a&pwd=hunter2&size=1", "http://h/v.cgi?user=a&pwd=***&size=1"),
        ("rtsp://h/user=a_password=hunter2_channel=1", "rtsp://h/user=a_password=***"),
        ("https://h/live?access_token=hunter2", "https://h/live?access_token=***"),
        ("someone@example.org", "someone@example.org"),
    ],
)
def test_masking(url, shown):
    assert masked(url) == shown


def test_metadata_loses_its_passwords_and_nothing_else():
    plain = ["https://maps.example/@52.1,4.3?author=a", "http://h:80/x, or a@example.org", 1, None]
    secret = {"admin": ["see http://u:p@ss@h/?user=u&password=x&a=1"]}
    assert without_passwords([plain, secret]) == [
        plain,
        {"admin": ["see http://***@h/?user=u&password=***&a=1"]},
    ]


def test_an_overlay_keeps_edits_and_secrets_through_a_restart(read, tmp_path):
    base, path = read(CLEAN).streams, tmp_path / "o.json"
    overlay = Overlay.read(path, base).without("clip")
    overlay = overlay.with_stream("010", base["010"].to_dict() | {"max_fps": 1})
    overlay = overlay.with_stream("new", {"source": "rtsp://u:hunter2@h/x"})
    overlay.with_stream("new", overlay.streams()["new"].to_dict() | {"max_fps": 9}).write()
    gate, new = Overlay.read(path, base).streams().values()
    assert (gate.source, gate.max_fps, gate.metadata) == (base["010"].source, 1, METADATA)
    assert (new.source.location, new.max_fps) == ("rtsp://u:hunter2@h/x", 9)
    assert "p%40ss" not in path.read_text() and path.stat().st_mode & 0o777 == 0o600


def test_format_1_overlays_open(tmp_path):
    path = tmp_path / "o.json"
    path.write_text(
        '{"format_version": 1, "streams": {"gone": null, "a": {"source": "rtsp://h/x",'
        ' "model": "m", "options": {"iou": 0.5}, "max_fps": 2, "metadata": [1]}}}'
    )
    assert Overlay.read(path, {}).streams()["a"].to_dict() == {
        **{"id": "a", "source": "rtsp://h/x", "model": "m"},
        **{"options": {"iou": 0.5}, "max_fps": 2, "metadata": [1]},
        **{"certificate": None, "verify_tls": True},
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


def test_a_kill_during_an_edit_leaves_a_whole_overlay(tmp_path):
    path, chance = tmp_path / "o.json", random.Random(0)
    editing = f"""
import itertools, pathlib
from boxcar.streams.overlay import Overlay
for n in itertools.count():
    changes = {{f"s{{i}}": dict(source="rtsp://h/x", metadata=[n, "x" * 9000]) for i in range(50)}}
    Overlay(pathlib.Path({str(path)!r}), {{}}, changes).write()
    print(flush=True)
"""
    for _ in range(8):
        with subprocess.Popen([sys.executable, "-c", editing], stdout=subprocess.PIPE) as editor:
            editor.stdout.readline()
            time.sleep(chance.uniform(0, 0.02))
            editor.kill()
        overlay = Overlay.read(path, {})
        assert len({json.dumps(s.metadata) for s in overlay.streams().values()}) == 1
        assert len(overlay.changes) == 50
    overlay.remove_leftovers()
    assert list(tmp_path.iterdir()) == [path]


def test_the_capture_clock_sees_a_backlog_but_not_drift():
    clock = CaptureClock()
    # Stamped 25 a second but sent 5 a second, as MJPEG over HTTP is.
    assert [clock.behind(n / 25, n / 5 - 0.19, n / 5) for n in range(50)] == [0] * 50
    clock = CaptureClock()
    # Sent 25 a second and decoded at 10, so each is ready when asked for.
    late = [clock.behind(n / 25, n / 10, n / 10) for n in range(11)]
    assert late[-1] == pytest.approx(0.6)
