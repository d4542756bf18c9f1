import pytest

from boxcar.core.errors import FileError
from boxcar.streams.overlay import Overlay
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
        (f"---\n{CLEAN}...\n---\n", "utf-8-sig"),
        (CLEAN.partition("streams:\n")[2], "utf-8"),
        (CLEAN.replace("main\n", "main\t\n"), "utf-8"),
        (CLEAN.replace("Café Nord", "Cafe\u0301 Nord"), "utf-8"),
    ],
    ids=[
        "clean",
        "windows",
        "markers",
        "bare list",
        "trailing tab",
        "a combining accent",
    ],
)
def test_values_are_read_as_they_were_meant(text, encoding, read, tmp_path):
    gate, clip = read(text, encoding).streams.values()
    assert (gate.id, gate.max_fps, gate.metadata) == ("010", 2.5, METADATA)
    assert gate.source.location == "rtsp://admin:p%40ss%2Fw%23rd@camera.example/main"
    assert gate.to_dict()["source"] == "rtsp://***@camera.example/***"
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
        (CAMERA + "\xa0\xa0model: b", 3, "no-break space"),
        (CAMERA + "  model:\xa0b", 3, "no-break space"),
        (CAMERA + "  model: “b”", 3, "curly quote"),
        (f"```yaml\n{CAMERA}```", 1, "not valid YAML"),
        (CAMERA + "- id: b", 3, "no source"),
        (CAMERA + "- id: a/b\n  source: 0", 3, "cannot stand in a URL"),
        (CAMERA + "- rtsp://u:hunter2@h/x", 3, "an id and a source"),
        (CAMERA + f"  source rtsp://u:hunter2{'x' * 80}@h/x: 1", 3, "not a setting of the stream"),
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
        read(CLEAN).check({"detect": ["rod", "b", "c"]}, {}, {})
    with pytest.raises(FileError, match=r"line 3: no model is named.* a, b"):
        read(CLEAN).check({"a": ["red"], "b": ["red"]}, {}, {})


def test_aliases_cannot_grow_without_end(read):
    doubling = "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    for start, alias in ((f"x-0: &a0 1\n{doubling}", "*a40"), ("x-0: &a [*a]\n", "*a")):
        with pytest.raises(FileError, match="alias"):
            read(f"{start}streams:\n{CAMERA}  metadata: {alias}")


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
