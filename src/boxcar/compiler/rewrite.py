"""Wrapping an export in the one detector interface: UINT8 pixels in, candidates out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from boxcar.compiler.interface import export_inputs
from boxcar.compiler.passes.fold_input import FoldInput
from boxcar.compiler.passes.free_batch import FreeBatch
from boxcar.compiler.pipeline import SHORTCUTS
from boxcar.core.arrays import Pixels
from boxcar.core.contract import BATCH_AXIS, BOX_COLUMNS, CANDIDATES, MASK_AXES, PIXELS, PROTOTYPES
from boxcar.core.geometry import Resize
from boxcar.families.analysis import Analysis
from boxcar.families.channels import Channels
from boxcar.families.tail import Tail
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.tidy import forget_shapes, tidy
from boxcar.vision.tasks.registry import TASKS
from boxcar.vision.tasks.task import Task


@dataclass(frozen=True)
class Rewritten:
    """A graph with the detector interface, and what later passes and the manifest need to know.

    `verified_rewrite` returns the one that a build goes on with. Its `model` is not yet fitted to
    any backend or precision, so it is also the reference that those edits are checked against.
    """

    model: ir.Model
    resize: Resize
    task: Task
    candidates: int
    prototype_shape: tuple[int, int, int] | None
    """A segmentation model's number of prototypes, and their height and width at the full size."""
    columns: int
    batches: bool
    """Whether the batch axis is dynamic."""
    shortcuts: bool
    """Whether the export's own operators were edited."""
    folded_input: bool
    best_scores: str | None
    """The name of the candidates' scores, if their number may follow the request."""
    anchor_scores: str | None
    """The name of a dense head's best score at every anchor."""
    prototypes: str | None
    """The name of a segmentation model's prototypes."""
    pictures: Sequence[Pixels] = ()
    """The pictures that it was verified on, for checking later edits."""


def rewrite(
    analysis: Analysis,
    resize: Resize,
    batches: bool,
    free_batch: bool = False,
    shortcuts: bool = False,
) -> Rewritten:
    """Adds the input's conversion and the family's tail to a copy of the export.

    `free_batch` and `shortcuts` edit the export's own operators, so the result must be verified.
    """
    model = analysis.model.clone()
    graph, g = model.graph, GraphBuilder(model)
    if free_batch:
        FreeBatch(analysis.inputs.fixed_batch or 1)(model)
    if shortcuts:
        for shortcut in SHORTCUTS:
            shortcut(model)

    batch_axis = BATCH_AXIS if batches else 1
    sides: list[int | str] = [resize.height, resize.width]
    if resize.rectangular:
        sides = ["boxcar_height", "boxcar_width"]
    pixels = ir.val(PIXELS, ir.DataType.UINT8, [batch_axis, *sides, 3])
    image = g.to_float(pixels)  # TensorRT allows nothing else on UINT8
    batch = g.sides(image, 0)
    size = g.sides(image, 2, 1) if resize.rectangular else g.constant([resize.width, resize.height])
    feeds = export_inputs(g, analysis, image, batch, size)
    outputs = {str(value.name): value for value in graph.outputs}
    graph.outputs.clear()

    tail = Tail(g, outputs, Channels(g, trace=shortcuts), batch, size, resize.rectangular)
    candidates = analysis.family.write_tail(tail)
    columns = BOX_COLUMNS + analysis.family.own_columns()
    g.output(candidates, CANDIDATES, [batch_axis, tail.candidates, columns])
    prototypes, prototype_shape = None, None
    if name := analysis.family.prototypes_output():
        prototypes = tail.output(name)
        _, count, height, width = analysis.family.export.outputs[name].shape
        prototype_shape = count, height, width
        grid = MASK_AXES if resize.rectangular else (height, width)
        g.output(prototypes, PROTOTYPES, [batch_axis, count, *grid])
    for value in graph.inputs:
        value.replace_all_uses_with(feeds[str(value.name)])
    graph.inputs.clear()
    graph.inputs.append(pixels)

    forget_shapes(model)
    tidy(model)
    folded = shortcuts and FoldInput()(model).modified
    if folded:
        tidy(model)
    return Rewritten(
        model,
        resize,
        TASKS[analysis.family.task],
        tail.candidates,
        prototype_shape,
        columns,
        batches,
        shortcuts,
        folded,
        _name_of(tail.best_scores),
        _name_of(tail.anchor_scores),
        _name_of(prototypes),
    )


def _name_of(value: ir.Value | None) -> str | None:
    return None if value is None else value.name
