"""Converting what an earlier release stored in a repository to today's format."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from boxcar.core.cache import cache_entry
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.files import sha256_of, write_atomically
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE
from boxcar.core.second_stage import Head

_CHANGES_FILE = "changes.json"  # beside a migrated graph: the manifest's fields that differ for it


def migrate(graph: Path, stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Converts the manifest of this graph. Fields that it still lacks then take their defaults."""
    if version < 2:  # it had no hash, and whatever ran on TensorRT was in FP16
        on_tensorrt = stored.get("trt_accelerator") or stored["backend"] == "tensorrt"
        added = {"precision": "fp16" if on_tensorrt else "fp32", "graph_sha256": sha256_of(graph)}
        stored = added | stored
    if folder := _migrated_folder(graph, stored, version):
        stored = stored | json.loads((folder / _CHANGES_FILE).read_bytes())
    if version < 3:  # every graph kept its best 1,000 candidates
        is_cut = stored["nms"] and stored["candidates"] >= 1000
        stored = {"candidate_limit": 1000 if is_cut else None} | stored
        stored.pop("timed", None)
    if version < 4:  # each second stage had a model of its own, and every reader was CTC
        for stage in (each for each in stored.get("then", ()) if each["gives"] != "objects"):
            model = stored["then_models"][stage["key"]]
            head = Head(
                first_class=0,
                classes=len(model["labels"]),
                length=model["columns"] - BOX_COLUMNS,
                ctc_steps=model["candidates"] if stage["task"] == "read" else 0,
            )
            model["heads"] = {stage["key"]: asdict(head)}
    return stored


def migrated_graph(graph: Path) -> Path:
    """The stored graph itself, or a migrated copy in the cache if its format is an older one."""
    with suppress(OSError, ValueError, KeyError):  # reading the manifest reports its damage
        stored = json.loads(graph.with_name(MANIFEST_FILE).read_bytes())
        if folder := _migrated_folder(graph, stored, stored["format_version"]):
            return folder / GRAPH_FILE
    return graph


def _migrated_folder(graph: Path, stored: dict[str, Any], version: int) -> Path | None:
    """The cache folder with the converted graph. None if it needs no change, or is damaged."""
    if version >= 3 or stored.get("task") != "segment":
        return None
    folder = cache_entry("migrated", stored["graph_sha256"])
    if not (folder / _CHANGES_FILE).exists():
        if sha256_of(graph) != stored["graph_sha256"]:
            return None
        from boxcar.repository.graph_migration import separate_prototypes  # it is slow to import

        changes = separate_prototypes(graph, stored, folder / GRAPH_FILE)
        write_atomically(folder / _CHANGES_FILE, json.dumps(changes))
    return folder
