"""Making a served step wait, fail or die at a chosen point.

`Faults.install` has the server's steps run `watch` from this file. The points are "initialize",
"execute", and the work of each thread pool: "medium", "large" and "huge" images, and a detector's
"lane".
"""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


class Faults:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()

    def install(self, monkeypatch):
        """For `boxcar.serve` in this process, and for `Served`."""
        from benchmarks.fixtures import harness

        from boxcar.repository import step_code

        monkeypatch.setattr(step_code, "entry_code", watched_entry_code(self._folder))
        script = f"import runpy; runpy.run_path({__file__!r})['main']({str(self._folder)!r})"
        monkeypatch.setattr(harness, "BOXCAR", (sys.executable, "-c", script))
        return self

    def add(self, model, point, action, version=None, times=None, marker=""):
        """`action` is "hold", "hang", "fail", "die", or seconds to sleep.

        A hold lasts until the fault is cleared. A `marker` limits it to inputs that contain it.
        """
        rule = {"action": action, "version": version, "times": times, "marker": marker}
        self.clear(model, point)
        (self._folder / "new").write_text(json.dumps(rule))
        (self._folder / "new").replace(self._folder / f"{model}.{point}.rule")

    def clear(self, model="*", point="*"):
        for kind in ("rule", "used*"):
            for path in self._folder.glob(f"{model}.{point}.{kind}"):
                path.unlink()

    def reached(self, model, point):
        """The step's version, for each time that it came to the point."""
        path = self._folder / f"{model}.{point}.log"
        return list(map(int, path.read_text().split())) if path.exists() else []


def watched_entry_code(folder):
    from boxcar.repository.step_code import entry_code

    hook = f"\nimport runpy\nrunpy.run_path({__file__!r})['watch'](globals(), {str(folder)!r})\n"
    return lambda step: entry_code(step) + hook.encode()


def main(folder):
    import runpy

    from boxcar.repository import step_code

    step_code.entry_code = watched_entry_code(folder)
    runpy.run_module("boxcar", run_name="__main__")


def watch(entry, folder):
    """Runs in the step's process, with the globals of its `model.py`."""
    model, version = Path(entry["__file__"]).parent.parts[-2:]
    step, submit = entry["TritonPythonModel"], ThreadPoolExecutor.submit

    def arrive(point, requests=()):
        at = Path(folder, f"{model}.{point}")
        with Path(f"{at}.log").open("a") as log:
            print(version, file=log)
        _apply(at, int(version), requests)

    class Watched(step):
        def initialize(self, args):
            arrive("initialize")
            if hasattr(step, "initialize"):
                super().initialize(args)

        def execute(self, requests):
            arrive("execute", requests)
            return super().execute(requests)

    def submit_watched(pool, work, *arguments):
        return submit(pool, lambda: arrive(pool._thread_name_prefix) or work(*arguments))

    entry["TritonPythonModel"], ThreadPoolExecutor.submit = Watched, submit_watched


def _apply(at, version, requests):
    path = Path(f"{at}.rule")
    try:
        rule = json.loads(path.read_text())
    except FileNotFoundError:
        return
    if rule["version"] not in (None, version):
        return
    inputs = (each.inputs()[0].as_numpy().flat[0] for each in requests)
    if rule["marker"] and not any(rule["marker"].encode() in each for each in inputs):
        return
    if rule["times"] and not any(_claim(f"{at}.used{n}") for n in range(rule["times"])):
        return
    if rule["action"] == "fail":
        raise RuntimeError("a fault for a test")
    if rule["action"] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    while rule["action"] == "hang" or (rule["action"] == "hold" and path.exists()):
        time.sleep(0.01)
    if not isinstance(rule["action"], str):
        time.sleep(rule["action"])


def _claim(path):
    try:
        Path(path).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
