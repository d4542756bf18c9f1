"""An export in a runtime, and its first run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import onnx_ir as ir

from boxcar.core.arrays import Pixels
from boxcar.core.errors import ModelError, SettingError
from boxcar.families.export import SELECTING_OPERATORS, Export, metadata_literal
from boxcar.families.family import RAW, Family, Recipe
from boxcar.families.inputs import Inputs
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos, stretched
from boxcar.families.trial_picture import trial_picture
from boxcar.graph.model_file import json_beside
from boxcar.graph.nms_plugin import cut_nms_plugin
from boxcar.graph.nodes import (
    attributes_of,
    computed_by,
    constant_of,
    operands_of,
    source_of,
)
from boxcar.graph.session import RunError, Session
from boxcar.graph.tidy import infer_shapes

_SQUARES = [(side, side) for side in (640, 448, 800, 320, 416, 512)]
_FIRST_GUESSES = (*_SQUARES, (320, 48))  # the last lets a text reader run, and so be recognised


class Loaded:
    """A model that is ready to run, with the `Export` that its trial run gave.

    `analyse` makes one for each model file. It holds the session in which photos are tried, the
    model's inputs, and the input size if the file or the user gave it. Making one edits the model:
    an NMS plugin is cut off, and shapes are inferred.
    """

    def __init__(
        self,
        path: Path,
        model: ir.Model,
        overrides: Overrides,
        samples: Sequence[Pixels],
        usual_sizes: Sequence[tuple[int, int]] = _FIRST_GUESSES,
    ) -> None:
        """`usual_sizes` are tried in turn if nothing gives the input's size."""
        self._samples = samples
        cut_nms = cut_nms_plugin(model)
        self.inputs = inputs = Inputs.of(model)
        if inputs.takes_bytes and overrides.sets_scale:
            raise SettingError(
                f"The model's input is UINT8. Leave out {overrides.place_of('mean', 'std')}.",
                overrides.scale_key,
            )
        self.session = Session(model)
        declared = model.graph.outputs[0].shape or ()  # before inference adds to it
        declared_lengths = frozenset(each for each in declared if isinstance(each, int))
        infer_shapes(model)
        metadata = dict(model.metadata_props)
        self.known_size = _known_size(inputs, metadata, overrides)
        outputs = model.graph.outputs
        untried = Export(
            metadata=metadata,
            config=json_beside(path, "config.json"),
            preprocessor=json_beside(path, "preprocessor_config.json"),
            pipeline=json_beside(path, "pipeline.json") if has_dets(model) else {},
            overrides=overrides,
            producer=model.producer_name or "",
            cut_nms=cut_nms,
            fixed_size=any(inputs.fixed_sides),
            declared_lengths=declared_lengths,
            inner_size=_inner_size(model, inputs),
            integer_outputs=frozenset(
                str(value.name) for value in outputs if value.dtype and value.dtype.is_integer()
            ),
            operators=frozenset(node.op_type for node in model.graph.all_nodes()),
            last_operators={
                str(value.name): node.op_type if (node := computed_by(value)) else ""
                for value in outputs
            },
            first_kernel=_first_kernel(model),
            joined_parts=_joined_parts(outputs[0]),
            inputs=tuple(port.name for port in (inputs.image, *inputs.others)),
            batch=inputs.fixed_batch or 1,
            outputs={},
            width=0,
            height=0,
        )
        guesses = filter(None, (untried.inner_size, *usual_sizes))
        sizes = [self.known_size] if self.known_size else guesses
        self.export = self.tried_at(untried, *sizes)

    def at_own_size(self, family: Family) -> Family:
        """The family with a trial run at its usual size, if the size is open and that one works."""
        tried_size, own_size = (self.export.width, self.export.height), family.recipe().size
        if self.known_size or own_size == tried_size:
            return family
        resized = type(family)(self.tried_at(self.export, own_size, tried_size))
        return resized if resized.fits() else family

    def tried_at(self, export: Export, *sizes: tuple[int, int]) -> Export:
        """The export with a trial run at the first of these sizes that works.

        A graph with NMS inside shows its columns only if it finds something, so several pictures
        and pixel scales may be tried.
        """
        recipes = dict.fromkeys(self.inputs.suited(recipe) for recipe in (Recipe(), RAW))
        for width, height in sizes:
            tried = None
            pictures = (trial_picture(width, height, 0), *self._samples, *built_in_photos())
            for recipe, picture in product(recipes, pictures):
                try:
                    feed = self.inputs.feed(stretched(picture, width, height), recipe)
                    outputs = self.session.run(feed)
                except RunError as error:
                    failure = error
                    if not export.operators & SELECTING_OPERATORS:
                        break
                else:
                    tried = replace(export, outputs=outputs, width=width, height=height)
                    if all(values.size for values in outputs.values()):
                        break
            if tried:
                return tried
        fix = "Export it again, as its graph is broken."
        if not all(self.inputs.fixed_sides):
            place = export.overrides.place_of("size")
            fix = f"Set {place} to the size that it was exported for; most need a multiple of 32."
        raise ModelError(f"it does not run at {sizes[0][0]}x{sizes[0][1]}. {fix} {failure}")


def _known_size(
    inputs: Inputs, metadata: dict[str, str], overrides: Overrides
) -> tuple[int, int] | None:
    """The input size that the graph, the user or the metadata gives. None if none does."""
    (width, height), asked = inputs.fixed_sides, overrides.size
    if asked and (width or asked[0], height or asked[1]) != asked:
        raise SettingError(
            f"The model's input is fixed at {width or '?'}x{height or '?'}. Leave out "
            f"{overrides.place_of('size')}, or export it again at that size or with dynamic axes.",
            "size",
        )
    if side := width or height:
        return asked or (width or side, height or side)
    if asked:
        return asked
    match metadata_literal(metadata, "imgsz"):
        case [int(height), int(width)]:  # as Ultralytics writes it
            return width, height
    return None


def _inner_size(model: ir.Model, inputs: Inputs) -> tuple[int, int] | None:
    """The size that the graph's first operator stretches the image to, if it does so."""
    image = next(value for value in model.graph.inputs if value.name == inputs.image.name)
    match [node for node in image.consumers() if node.op_type != "Shape"]:
        case [node] if node.op_type == "Resize" and len(node.inputs) == 4:
            sizes = constant_of(node.inputs[3])
            if sizes is not None and len(sizes) == 4:
                height, width = sizes[1:3] if inputs.channels_last else sizes[2:]
                return int(width), int(height)
    return None


def has_dets(model: ir.Model) -> bool:
    """Whether it has MMDeploy's output `dets`. Other tools write a `pipeline.json` too."""
    return any(value.name == "dets" for value in model.graph.outputs)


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
