"""Working out what a model file is: its family, input size, recipe and classes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from boxcar.core.errors import FileError, ModelError, UsageError
from boxcar.core.geometry import Resize
from boxcar.families.export import Export, metadata_literal
from boxcar.families.family import Family, Recipe
from boxcar.families.inputs import Inputs
from boxcar.families.overrides import Overrides
from boxcar.families.registry import recognise
from boxcar.families.trial_picture import trial_picture
from boxcar.graph.model_file import json_beside
from boxcar.graph.nodes import attributes_of, constant_of, operands_of, source_of
from boxcar.graph.session import RunError, Session
from boxcar.graph.tidy import infer_shapes

_FIRST_GUESSES = ((640, 640), (448, 448), (800, 800))


@dataclass(frozen=True)
class Analysis:
    model: ir.Model
    session: Session
    inputs: Inputs
    family: Family
    evidence: list[str]
    recipe: Recipe
    resize: Resize


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Puts the file's name before the messages of the code that reads it."""
    try:
        yield
    except (ModelError, FileError) as error:
        raise ModelError(f"Cannot serve {path.name}: {error}") from error


def analyse(path: Path, model: ir.Model, overrides: Overrides) -> Analysis:
    inputs = Inputs.of(model)
    session = Session(model)
    infer_shapes(model)
    metadata = dict(model.metadata_props)
    known_size = _known_size(inputs, metadata, overrides.size)
    blank = Export(
        metadata=metadata,
        config=json_beside(path, "config.json"),
        preprocessor=json_beside(path, "preprocessor_config.json"),
        operators=frozenset(node.op_type for node in model.graph.all_nodes()),
        first_kernel=_first_kernel(model),
        joined_parts=_joined_parts(model.graph.outputs[0]),
        inputs=tuple(port.name for port in (inputs.image, *inputs.others)),
        outputs={},
        width=0,
        height=0,
    )

    def tried_at(*sizes: tuple[int, int]) -> Export:
        for width, height in sizes:
            try:
                outputs = session.run(inputs.feed(trial_picture(width, height, 0), Recipe()))
            except RunError as error:
                failure = error
            else:
                return replace(blank, outputs=outputs, width=width, height=height)
        raise ModelError(
            f"it does not run at {sizes[0][0]}x{sizes[0][1]}. Pass the size that it was exported "
            f"for as --size; most detectors need a multiple of 32. {failure}"
        )

    export = tried_at(known_size) if known_size else tried_at(*_FIRST_GUESSES)
    family, evidence = recognise(export, overrides.family)
    recipe = _with_overrides(family.recipe(), metadata, overrides)
    if not known_size and recipe.size != (export.width, export.height):
        family = type(family)(tried_at(recipe.size, (export.width, export.height)))

    width, height = family.export.width, family.export.height
    fixed = overrides.square or any(inputs.fixed_sides) or recipe.resize == "stretch"
    resize = Resize(
        recipe.resize,
        width,
        height,
        rectangular=not fixed,
        stride=recipe.stride,
        antialias=recipe.antialias,
        longest=round(recipe.longest * width / recipe.size[0]),
    )
    if resize.mode != "short-side":
        resize = replace(resize, longest=max(width, height))
    return Analysis(model, session, inputs, family, evidence, recipe, resize)


def _known_size(
    inputs: Inputs, metadata: dict[str, str], asked: tuple[int, int] | None
) -> tuple[int, int] | None:
    width, height = inputs.fixed_sides
    if asked and (width or asked[0], height or asked[1]) != asked:
        raise UsageError(
            f"The model's input is fixed at {width or '?'}x{height or '?'}. Leave out --size, or "
            "export it again at that size or with dynamic axes."
        )
    if side := width or height:
        return asked or (width or side, height or side)
    match asked or metadata_literal(metadata, "imgsz"):
        case [int(first), int(second)]:
            return asked or (second, first)  # Ultralytics writes the height first
    return None


def _with_overrides(recipe: Recipe, metadata: dict[str, str], overrides: Overrides) -> Recipe:
    stride = metadata_literal(metadata, "stride")
    changes: dict[str, Any] = {
        "stride": stride if isinstance(stride, int) and stride > 0 else None,
        "resize": overrides.resize,
        "channel_order": overrides.channel_order,
        "mean": overrides.mean,
        "std": overrides.std,
    }
    return replace(recipe, **{key: value for key, value in changes.items() if value is not None})


def _joined_parts(tensor: ir.Value) -> int:
    node = tensor.producer()
    if node is not None and node.op_type in ("Identity", "Cast"):
        return _joined_parts(source_of(node))
    if node is None or node.op_type != "Concat" or attributes_of(node)["axis"] != 1:
        return 1
    return sum(map(_joined_parts, operands_of(node)))


def _first_kernel(model: ir.Model) -> int:
    first = next((node for node in model.graph if node.op_type == "Conv"), None)
    kernel = None if first is None else constant_of(first.inputs[1])
    return 0 if kernel is None else int(kernel.shape[-1])
