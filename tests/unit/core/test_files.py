import os
from pathlib import Path

from boxcar.core.files import write_atomically


def test_links_and_devices_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_atomically(tmp_path / "link", "text")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "target").read_text()) == (True, "text")
    with (tmp_path / "redirected").open("w") as file:
        write_atomically(Path(f"/dev/fd/{file.fileno()}"), "text")
        assert os.fstat(file.fileno()).st_size == 4
