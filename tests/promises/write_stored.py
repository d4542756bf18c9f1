"""Has a released commit write the files that `test_stored_formats.py` opens.

After a release, run: python -m tests.promises.write_stored COMMIT
"""

import io
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import wait_for

from tests.support import tiny_models, tiny_stages, tiny_tasks
from tests.support.gateways import Gateway, write_video
from tests.support.project import ROOT
from tests.support.scenes import scene

STORED = Path(__file__).with_name("stored")
INPUT_TIME = 1_700_000_000  # a journal holds each input's time
OUTPUTS = ("--jsonl=run.jsonl", "--csv=run.csv", "--coco=run.coco")
PROBE = ("--seconds=0.5", "--no-curl")
BENCH = ("--images=photo.png", "--seconds=0.1", "--protocol=http", "--concurrency=2")
BENCH += ("--backend=onnxruntime", "--batching=on", "--output=bench")
STREAMS = """\
format_version: 1
streams:
  - id: gate
    source: rtsp://admin:secret@127.0.0.1:9/main
    max_fps: 5
    options: {confidence: 0.5, classes: [red]}
    metadata: {place: "Porte d'entrée"}
  - {id: yard, source: "rtsp://127.0.0.1:9/yard"}
  - {id: shed, source: "rtsp://127.0.0.1:9/shed"}
"""
COLLECTING = "- {id: clip, source: clip.mp4, model: detect, collect: {random: 1}}"
VISITS = """\
- id: clip
  source: clip.mp4
  model: pipeline
  zones: {all: {polygon: [[0,0], [1,0], [1,1], [0,1]]}}
"""
KILLED = """\
- id: slow
  source: long.mp4
  max_fps: 5
  options: {confidence: 0.5}
  model: detect
  zones:
    old: {polygon: [[0,0], [1,0], [1,1], [0,1]]}
    gone: {polygon: [[1,0], [1,1], [0,1], [0,0]]}
    muted: {polygon: [[1,1], [0,1], [0,0], [1,0]], classes: red}
"""


def key_paths(value, path=""):
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))
    return {path}


def write_killed(serve):
    """A store as a kill leaves it: with open visits, edited zones, and events that sinks lack."""
    Path("killed.yaml").write_text(KILLED)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        away = f"127.0.0.1:{deaf.getsockname()[1]}"
        flags = ("--streams=killed.yaml", f"--redis=redis://{away}", f"--webhook=http://{away}")
        with serve(*flags, "--webhook-buffer=3") as served:
            gateway = Gateway(served)
            wait_for(lambda: gateway.status("slow")["zones"]["old"]["entered"] == 2)
            whole = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
            zones = {"old": None, "new": whole, "gone": None, "muted": {"ignore": True}}
            gateway.call("PATCH", "/streams/slow", {"zones": zones, "paused": True})
            time.sleep(3)
            with closing(sqlite3.connect("killed.events.sqlite3")) as store:
                with closing(sqlite3.connect("copy.sqlite3")) as copy:
                    store.backup(copy)
                waiting = store.execute("SELECT sink, id FROM waiting ORDER BY number").fetchall()
            events = gateway.get("/streams/slow/events").json
    Path("copy.sqlite3").replace("killed.events.sqlite3")
    Path("killed.json").write_text(json.dumps({"events": events, "waiting": waiting}, indent=1))


def write_files(release, environment):
    """In the working folder. The first release has none of the later formats."""

    def run(*arguments):
        command = [sys.executable, "-m", "boxcar", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, env=environment))

    def serve(*flags):
        return Served("--repository=repository", "--gateway-port=0", *flags, env=environment)

    is_first, cpu = release == "69e3617", ("--repository=repository", "--backend=onnxruntime")
    tiny_models.ultralytics(Path("tiny.onnx"))
    scene().save("photo.png")
    write_video(Path("clip.mp4"), frames=3)
    for name in ("photo.png", "clip.mp4"):
        os.utime(name, (INPUT_TIME, INPUT_TIME))
    for confidence in (0.5, 0.8):
        run("build", "tiny.onnx", *cpu, f"--confidence={confidence}")
    names = ["detect"] if is_first else ["detect", "masks"]
    if not is_first:
        tiny_tasks.segment(Path("masks.onnx"))
        run("build", "masks.onnx", *cpu, "--name=masks")
        run("build", "masks.onnx", "--repository=for-a-gpu", "--backend=onnxruntime-gpu")
        run("inspect", "tiny.onnx", "--write-contract=contract.yaml")
    if release not in ("69e3617", "99234cc"):
        names.append("pipeline")
        parts = {
            "model": "tiny.onnx",
            "task": "detect",
            "margin": 0.5,
            "for": "blue",
            "square": True,
        }
        then = tiny_stages.usual_entries(Path()) | {"parts": parts}
        tiny_stages.write_pipeline(Path("pipeline.yaml"), "tiny.onnx", then, format_version=1)
        run("build", "pipeline.yaml", *cpu, "--name=pipeline")

    Path("streams.yaml").write_text(STREAMS, encoding="utf-8")
    with serve("--streams=streams.yaml") as served:
        gateway, url = Gateway(served), f"--url={served.url}"
        gateway.call("PUT", "/streams/door", {"source": "rtsp://u:p@127.0.0.1:9/door"})
        gateway.call("PUT", "/streams/yard", {"max_fps": 2, "metadata": "é"})
        gateway.call("DELETE", "/streams/shed")
        gateway.call("PATCH", "/streams/gate", {"paused": True})
        expected = {"streams": gateway.get("/streams").json}
        expected["answers"] = {n: run("detect", "photo.png", url, f"--model={n}") for n in names}
        run("detect", "photo.png", "clip.mp4", url, *OUTPUTS)
        if "pipeline" in names:
            run("detect", "photo.png", url, "--model=pipeline", "--jsonl=pipeline.jsonl")
        reports = {"probe": run("probe", url, *PROBE, "--save-baseline=baseline.json")}
    reports["bench"] = run("bench", "tiny.onnx", *BENCH)
    expected["serve"] = reports["bench"]["serve"]
    if not is_first:
        reports["doctor"] = run("doctor")
        Path("collecting.yaml").write_text(COLLECTING)
        with serve("--streams=collecting.yaml"):
            wait_for(lambda: list(Path().glob("collecting.collect/**/*.jpg")))
    if "pipeline" in names:
        Path("visits.yaml").write_text(VISITS)
        with serve("--streams=visits.yaml") as served:
            gateway = Gateway(served)
            wait_for(lambda: len(gateway.get("/streams/clip/events?type=left").json) == 2)
            expected["visits"] = gateway.get("/streams/clip/events").json
        write_video(Path("long.mp4"), frames=100)
        write_killed(serve)
    expected["fields"] = {name: sorted(key_paths(each)) for name, each in reports.items()}
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main(release):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", release])
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(f"{scratch}/source", filter="data")
        (work := Path(scratch, "work")).mkdir()
        os.chdir(work)
        write_files(release, os.environ | {"PYTHONPATH": f"{scratch}/source/src"})
        for history in work.rglob("history.json"):
            history.write_text(history.read_text().replace(str(work), "/models"))
        # The step code is in git history already, and the reports describe the machine.
        code = ("boxcar", "model.py", "__pycache__")
        left_out = shutil.ignore_patterns(*code, "bench", "tiny.onnx", "masks.onnx", "?.onnx")
        shutil.rmtree(STORED / release, ignore_errors=True)
        shutil.copytree(work, STORED / release, ignore=left_out)


if __name__ == "__main__":
    main(*sys.argv[1:])
