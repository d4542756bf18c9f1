"""Lifting what an earlier release stored in a repository to today's format."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from boxcar.core.cache import cache_entry
from boxcar.core.contract import BOX_COLUMNS, CANDIDATES, MASK_AXES, PROTOTYPES
from boxcar.core.files import sha256_of, write_atomically
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.nodes import operands_of, source_of
from boxcar.graph.session import Session
from boxcar.graph.tidy import tidy
from boxcar.steps.runtimes.runtime import feed

_CHANGES_FILE = "changes.json"  # beside a lifted graph: the manifest's fields that differ for it


def migrate(graph: Path, stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Lifts the manifest of this graph. Fields that it still lacks then take their defaults."""
    if version < 2:  # it had no hash, and whatever ran on TensorRT was in FP16
        on_tensorrt = stored.get("trt_accelerator") or stored["backend"] == "tensorrt"
        added = {"precision": "fp16" if on_tensorrt else "fp32", "graph_sha256": sha256_of(graph)}
        stored = added | stored
    if folder := _lifted(graph, stored, version):
        stored = stored | json.loads((folder / _CHANGES_FILE).read_bytes())
    if version < 3:  # every graph kept its best 1,000 candidates
        is_cut = stored["nms"] and stored["candidates"] >= 1000
        stored = {"candidate_limit": 1000 if is_cut else None} | stored
        stored.pop("timed", None)
    return stored


def migrated_graph(graph: Path) -> Path:
    """The stored graph itself, or a lifted copy in the cache if its format is an older one."""
    with suppress(OSError, ValueError, KeyError):  # reading the manifest reports its damage
        stored = json.loads(graph.with_name(MANIFEST_FILE).read_bytes())
        if folder := _lifted(graph, stored, stored["format_version"]):
            return folder / GRAPH_FILE
    return graph


def _lifted(graph: Path, stored: dict[str, Any], version: int) -> Path | None:
    """The cache folder with the lifted graph. None if the graph needs no lifting, or is damaged."""
    if version >= 3 or stored.get("task") != "segment":
        return None
    folder = cache_entry("migrated", stored["graph_sha256"])
    if not (folder / _CHANGES_FILE).exists():
        if sha256_of(graph) != stored["graph_sha256"]:
            return None
        changes = _separate_prototypes(graph, stored, folder / GRAPH_FILE)
        write_atomically(folder / _CHANGES_FILE, json.dumps(changes))
    return folder


def _separate_prototypes(graph: Path, stored: dict[str, Any], target: Path) -> dict[str, Any]:
    """Writes the graph with its prototypes as an output. Returns the manifest's changed fields.

    In format 2 they followed the candidates, as a row for each cell. Such a row began with the
    map's width and height, or with -1 where the graph had left the masks out.
    """
    model, resize = read_built(graph), stored["resize"]
    pixels = np.zeros((1, resize["height"], resize["width"], 3), np.uint8)
    inputs = feed([str(value.name) for value in model.graph.inputs], pixels, 0, -1)
    width, height = map(int, Session(model).run(inputs)[CANDIDATES][0, -1, :2])
    count, rows = stored["columns"] - BOX_COLUMNS, stored["candidates"] - width * height

    g, output = GraphBuilder(model, "boxcar_migrated"), model.graph.outputs.pop()
    last = output.producer()
    assert last is not None and output.shape is not None
    joined = source_of(last).producer()
    assert joined is not None
    found, cells = operands_of(joined)
    sides, dims = g.constant([height, width]), list[int | str]((height, width))
    if stored["device"] == "cpu":  # there, the size differs between runs
        header = g.op("Gather", g.op("Reshape", cells, [-1]), [1, 0])
        sides = g.cast(g.op("Max", header, 1.0), ir.DataType.INT64)
        dims = list(MASK_AXES)
    planes = g.op("Transpose", g.slice(cells, BOX_COLUMNS), perm=[0, 2, 1])
    batch = output.shape[0] if isinstance(output.shape[0], int) else str(output.shape[0])
    output.name = "boxcar_migrated/joined"
    g.output(found, CANDIDATES, [batch, rows, stored["columns"]])
    g.output(g.op("Reshape", planes, g.concat([0, 0], sides)), PROTOTYPES, [batch, count, *dims])
    tidy(model)
    write_atomically(target, serialised(model))
    shape = (count, height, width)
    return {"graph_sha256": sha256_of(target), "candidates": rows, "prototypes": shape}
