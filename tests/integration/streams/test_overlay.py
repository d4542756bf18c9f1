import json
import random
import subprocess
import sys
import time

import pytest

from boxcar.streams.overlay import Overlay

pytestmark = pytest.mark.thorough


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
