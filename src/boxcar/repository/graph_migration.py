"""The part of `migration` that edits a stored graph."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from boxcar.core.contract import BOX_COLUMNS, CANDIDATES, MASK_AXES, PROTOTYPES
from boxcar.core.files import sha256_of, write_atomically
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.nodes import operands_of, source_of
from boxcar.graph.session import Session
from boxcar.graph.tidy import tidy
from boxcar.steps.runtimes.runtime import feed


def separate_prototypes(graph: Path, stored: dict[str, Any], target: Path) -> dict[str, Any]:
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
