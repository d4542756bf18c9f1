"""Running an exporter in another process, and caching what it writes."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from boxcar.build.checkpoints.exporters import Exporter
from boxcar.build.checkpoints.interpreter import interpreter_for
from boxcar.core.cache import cache_entry, locked
from boxcar.core.errors import ModelError
from boxcar.core.files import sha256_of
from boxcar.core.telemetry import NO_TELEMETRY

log = logging.getLogger(__name__)

_MAX_SECONDS = 1800
_GRAPH = "model.onnx"
_FILES_THAT_MATTER = re.compile(r".*(\.safetensors|\.json)|pytorch_model.*\.bin")
# An export must not install packages, download anything, or take a GPU that is serving.
_ENVIRONMENT = {
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    **NO_TELEMETRY,
}


def exported(checkpoint: Path, exporter: Exporter, python: str | None) -> Path:
    """The checkpoint as an ONNX file in the cache. One that is there already needs no exporter."""
    entry = cache_entry("exports", _key(checkpoint, exporter))
    name = checkpoint.stem if checkpoint.is_file() else checkpoint.name
    graph = entry / "export" / f"{name}.onnx"
    with locked(entry):
        if not graph.exists():
            interpreter = interpreter_for(exporter, python)
            log.info(
                "Exporting %s with the %s of %s, once.",
                checkpoint.name,
                exporter.package,
                interpreter,
            )
            with tempfile.TemporaryDirectory(dir=entry) as scratch:
                (output := Path(scratch, "export")).mkdir()
                _run(interpreter, exporter, checkpoint, output)
                (output / _GRAPH).rename(output / graph.name)
                shutil.rmtree(graph.parent, ignore_errors=True)
                output.rename(graph.parent)
    return graph


def _key(checkpoint: Path, exporter: Exporter) -> str:
    files = [checkpoint]
    if checkpoint.is_dir():
        files = sorted(f for f in checkpoint.iterdir() if _FILES_THAT_MATTER.fullmatch(f.name))
    parts = [checkpoint.name, *map(sha256_of, [exporter.script, *files])]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _run(python: Path, exporter: Exporter, checkpoint: Path, output: Path) -> None:
    """The script writes its graph, and any files that describe it, into `output`."""
    try:
        done = subprocess.run(
            [python, exporter.script, checkpoint, output / _GRAPH],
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
            f"{exporter.package} did not export {checkpoint.name} within {_MAX_SECONDS // 60} "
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
        raise ModelError(
            f"{exporter.package} cannot export {checkpoint.name} ({cause[:400]}). {fix}"
        )
