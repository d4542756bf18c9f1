"""Running an exporter in another process, and caching what it writes."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from boxcar.build.checkpoints.exporters import Exporter
from boxcar.build.checkpoints.interpreter import interpreter_for
from boxcar.core.cache import cache_entry, locked
from boxcar.core.errors import ModelError
from boxcar.core.files import sha256_of, write_atomically
from boxcar.core.telemetry import NO_TELEMETRY

log = logging.getLogger(__name__)

_MAX_SECONDS = 1800
_MIN_BYTES_TO_REMEMBER = 2**26
_GRAPH = "model.onnx"
_FILES_THAT_MATTER = re.compile(r".*(\.safetensors|\.json)|pytorch_model.*\.bin")
_LAUNCHER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("exec_as_child.py")))
# An export must not install packages, download anything, or take a GPU that is serving.
_ENVIRONMENT = {
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    **NO_TELEMETRY,
}


def exported(checkpoint: Path, name: str, exporter: Exporter, python: str | None) -> Path:
    """The checkpoint as NAME.onnx in the cache. One that is there already needs no exporter."""
    entry = cache_entry("exports", _key(checkpoint, name, exporter))
    graph = entry / "export" / f"{name}.onnx"
    shown = checkpoint.name if checkpoint.is_file() else name
    with locked(entry):
        if not graph.exists():
            interpreter = interpreter_for(exporter, python)
            log.info("Exporting %s with the %s of %s, once.", shown, exporter.package, interpreter)
            with tempfile.TemporaryDirectory(dir=entry) as scratch:
                (output := Path(scratch, "export")).mkdir()
                _run(interpreter, exporter, checkpoint, shown, output)
                (output / _GRAPH).rename(output / graph.name)
                shutil.rmtree(graph.parent, ignore_errors=True)
                output.rename(graph.parent)
    return graph


def _key(checkpoint: Path, name: str, exporter: Exporter) -> str:
    files = [checkpoint]
    if checkpoint.is_dir():
        files = sorted(f for f in checkpoint.iterdir() if _FILES_THAT_MATTER.fullmatch(f.name))
    parts = [name, *exporter.arguments, *map(digest_of, [exporter.script, *files])]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digest_of(file: Path) -> str:
    """The file's SHA-256. A large file's is kept in the cache for as long as it is untouched."""
    now = file.stat()
    if now.st_size >= _MIN_BYTES_TO_REMEMBER:
        state = (file.resolve(), now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        with suppress(OSError):  # the cache may be read-only
            kept = (
                cache_entry("digests", hashlib.sha256(repr(state).encode()).hexdigest()) / "sha256"
            )
            if not kept.exists():
                write_atomically(kept, sha256_of(file))
            return kept.read_text()
    return sha256_of(file)


def _run(python: Path, exporter: Exporter, checkpoint: Path, name: str, output: Path) -> None:
    """The script writes its graph, and any files that describe it, into `output`."""
    try:
        done = subprocess.run(
            [*_LAUNCHER, python, exporter.script, checkpoint, output / _GRAPH, *exporter.arguments],
            cwd=output.parent,
            # Ultralytics' settings hold an analytics id, so they go in the scratch folder.
            env=os.environ | _ENVIRONMENT | {"YOLO_CONFIG_DIR": str(output.parent)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_MAX_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ModelError(
            f"{exporter.package} did not export {name} within {_MAX_SECONDS // 60} "
            "minutes. Export it yourself, and pass the ONNX file."
        ) from error
    log.debug("%s%s", done.stdout, done.stderr)
    if done.returncode or not (output / _GRAPH).exists():
        raised = re.findall(r"^[\w.]*(?:Error|Exception): .*", done.stderr, re.MULTILINE)
        lines = raised or done.stderr.strip().splitlines()
        cause = lines[-1] if lines else f"exit status {done.returncode}"
        fix = "Use the release that trained it, with --exporter-python."
        if re.search("ModuleNotFoundError|ImportError|not installed", cause):
            fix = f"Run: {python} -m pip install {exporter.requirements}"
        raise ModelError(f"{exporter.package} cannot export {name} ({cause[:400]}). {fix}")
