"""The cache of engines that were built and checked before.

An entry holds an engine's files, and a `receipt.json` with their hashes and the `Outcome`.
"""

import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from boxcar.backends.engines.engine import Engine
from boxcar.backends.gpus.gpu import Gpu
from boxcar.core.cache import cache_entry
from boxcar.core.files import sha256_of, write_atomically
from boxcar.core.manifest import Manifest

FORMAT_VERSION = 3
_FILES, _RECEIPT = "files", "receipt.json"


class Outcome(NamedTuple):
    """The engine that passed its check, as a cache entry's receipt records it."""

    engine: Engine
    passed_over: list[str]
    """For each faster engine that was tried, the reason why it is not used."""


def entry_for(graph: Path, manifest: Manifest, gpu: Gpu, libraries: str) -> Path:
    """The cache folder for this graph on this kind of GPU. Equal GPUs share their engines."""
    asked = (manifest.backend, manifest.trt_accelerator, manifest.precision)
    parts = (FORMAT_VERSION, sha256_of(graph), asked, manifest.batching.max_batch)
    key = hashlib.sha256(repr((parts, gpu.name, libraries)).encode()).hexdigest()
    return cache_entry("engines", key)


def restore(entry: Path, folder: Path) -> Outcome | None:
    """Copies a cached engine into `folder`, so that a restart does not depend on the cache.

    Returns None if the entry is missing or incomplete.
    """
    try:
        receipt = json.loads((entry / _RECEIPT).read_bytes())
        if receipt["format_version"] != FORMAT_VERSION:
            return None
        shutil.copytree(entry / _FILES, folder, dirs_exist_ok=True)
        if receipt["sha256"] != _hashes(folder):
            return None
        return Outcome(Engine(**receipt["engine"]), list(receipt["passed_over"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def store(entry: Path, folder: Path, outcome: Outcome) -> None:
    """Caches an engine. Its receipt is written last, so a partial copy is never used."""
    (entry / _RECEIPT).unlink(missing_ok=True)
    shutil.rmtree(entry / _FILES, ignore_errors=True)
    shutil.copytree(folder, entry / _FILES)
    receipt = {
        "format_version": FORMAT_VERSION,
        "engine": asdict(outcome.engine),
        "passed_over": outcome.passed_over,
        "sha256": _hashes(folder),
    }
    write_atomically(entry / _RECEIPT, json.dumps(receipt, indent=2))


def _hashes(folder: Path) -> dict[str, str]:
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): sha256_of(file) for file in files}
