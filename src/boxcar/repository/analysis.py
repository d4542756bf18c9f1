"""Working out what a model file is: its family, input size, recipe and classes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from boxcar.core.contract import CANDIDATES, PIXELS
from boxcar.core.errors import FileError, ModelError, UsageError
from boxcar.core.geometry import Resize
from boxcar.families.export import Export, metadata_literal
from boxcar.families.family import Family, Recipe
from boxcar.families.graph import all_nodes, attributes_of
from boxcar.families.registry import recognise
from boxcar.repository.model_file import json_beside
from boxcar.repository.ports import Inputs
from boxcar.repository.settings import BuildSettings
from boxcar.repository.surgery import move_aside, sort_nodes
from boxcar.repository.trial import RunError, Session, trial_picture

_FIRST_GUESSES = ((640, 640), (448, 448), (800, 800))


@dataclass(frozen=True)
class Analysis:
    model: onnx.ModelProto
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


def analyse(path: Path, model: onnx.ModelProto, settings: BuildSettings, for_gpu: bool) -> Analysis:
    move_aside(model.graph, (PIXELS, CANDIDATES))
    sort_nodes(model.graph)
    inputs = Inputs.of(model)
    session = Session(model)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    known_size = _known_size(inputs, metadata, settings.input_size())
    blank = Export(
        metadata=metadata,
        config=json_beside(path, "config.json"),
        preprocessor=json_beside(path, "preprocessor_config.json"),
        operators=frozenset(node.op_type for node in all_nodes(model.graph)),
        first_kernel=_first_kernel(model),
        joined_parts=_joined_parts(model.graph, model.graph.output[0].name),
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
    family, evidence = recognise(export, settings.family)
    recipe = _with_overrides(family.recipe(), metadata, settings)
    if not known_size and recipe.size != (export.width, export.height):
        family = type(family)(tried_at(recipe.size, (export.width, export.height)))

    width, height = family.export.width, family.export.height
    fixed = for_gpu or settings.square
    resize = Resize(
        recipe.resize,
        width,
        height,
        rectangular=not (fixed or any(inputs.fixed_sides) or recipe.resize == "stretch"),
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


def _with_overrides(recipe: Recipe, metadata: dict[str, str], settings: BuildSettings) -> Recipe:
    stride = metadata_literal(metadata, "stride")
    changes: dict[str, Any] = {
        "stride": stride if isinstance(stride, int) and stride > 0 else None,
        "resize": settings.resize,
        "channel_order": settings.channel_order,
        "mean": settings.levels("mean"),
        "std": settings.levels("std"),
    }
    return replace(recipe, **{key: value for key, value in changes.items() if value is not None})


def _joined_parts(graph: onnx.GraphProto, tensor: str) -> int:
    maker = next((node for node in graph.node if tensor in node.output), None)
    if maker is not None and maker.op_type in ("Identity", "Cast"):
        return _joined_parts(graph, maker.input[0])
    if maker is None or maker.op_type != "Concat" or attributes_of(maker)["axis"] != 1:
        return 1
    return sum(_joined_parts(graph, part) for part in maker.input)


def _first_kernel(model: onnx.ModelProto) -> int:
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    kernels = (weights.get(node.input[1]) for node in model.graph.node if node.op_type == "Conv")
    first = next(kernels, None)
    return first.dims[-1] if first else 0
