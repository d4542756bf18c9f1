import tempfile
from pathlib import Path

from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls


def test_a_cameras_certificate_is_in_no_file_that_a_kill_could_leave(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    camera = Source.of_network("rtsp://camera/main")  # nothing connects to it
    with Tls("the certificate", verify=True).ffmpeg_options(camera) as options:
        assert Path(options["ca_file"]).read_text() == "the certificate"
        assert list(tmp_path.iterdir()) == []
