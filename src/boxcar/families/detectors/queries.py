"""DETR and its relatives, which give logits and a box for each query."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.families.export import shape_text
from boxcar.families.family import IMAGENET, Open, Recipe
from boxcar.families.inputs import MASK
from boxcar.families.layouts.axes import list_table, row_count, table_beside
from boxcar.families.layouts.family import LayoutFamily
from boxcar.families.layouts.layout import Layout
from boxcar.families.overrides import Triple
from boxcar.families.tail import Tail
from boxcar.vision.tasks.segment import Segment

_DETR_QUERIES = 100
_YOLOS_PATCH = 16
_MASKS = "masks"


class _QueryFamily(LayoutFamily):
    """Scores are a sigmoid of the logits, and the best pairs of query and class are kept."""

    confidence = 0.5
    logits_output: ClassVar[str] = "logits"
    boxes_output: ClassVar[str] = "pred_boxes"

    def layouts(self) -> Iterator[Layout]:
        export, names = self.export, (self.boxes_output, self.logits_output)
        if not all(name in export.outputs and export.outputs[name].ndim == 3 for name in names):
            return
        boxes = list_table(export, self.boxes_output, 4)
        logits = boxes and table_beside(export, self.logits_output, boxes)
        if boxes and logits:
            yield Layout(
                boxes,
                logits,
                "cxcywh",
                "fractions",
                activation="sigmoid",
                nms=False,
                has_fixed_rows=True,
                keeps_every_class=True,
            )

    def evidence(self) -> list[str]:
        shape = shape_text(self.export.outputs[self.logits_output])
        return [f"it gives {self.boxes_output} and {self.logits_output} {shape}"]

    def left_open(self) -> set[Open]:
        return set() if self.export.preprocessor.get("size") else {"size"}

    @property
    def queries(self) -> int:
        return row_count(self.export, self.layout.boxes)


class _Transformers(_QueryFamily):
    """The exports of transformers. They share their outputs' names, but not their activations."""

    model_types: ClassVar[tuple[str, ...]]
    """The values of `model_type` in the family's `config.json`."""

    @abstractmethod
    def reason_without_config(self) -> str | None:
        """Why the graph itself may be of this family. None if it speaks against it."""

    def evidence(self) -> list[str]:
        if model_type := self.export.config.get("model_type"):
            reason = f"config.json says {model_type}" if model_type in self.model_types else None
        else:
            reason = self.reason_without_config()
        return [*super().evidence(), reason] if reason else []

    def selects_queries(self) -> bool:
        """Whether the graph picks its queries from the encoder and samples around them."""
        return {"TopK", "GridSample"} <= self.export.operators

    def ends_in_no_object(self) -> bool:
        """Whether most queries choose the last class, which in DETR means no object."""
        logits = self.trial(self.layout.scores)
        chosen = logits.argmax(axis=1) == logits.shape[1] - 1
        return bool(chosen.mean() > 0.5 and logits[chosen, -1].mean() > 0)

    def reason_for_a_sigmoid(self) -> str | None:
        if self.ends_in_no_object() or self.queries == _DETR_QUERIES:
            return None
        return "no class stands for no object"


class _FedAsDetr(_Transformers):
    @property
    def usual_recipe(self) -> Recipe:
        stride = _YOLOS_PATCH if self.export.first_kernel == _YOLOS_PATCH else 1
        usual = Recipe("short-side", (800, 800), stride, antialias=True).normalised_as(IMAGENET)
        return _with_preprocessor(usual, self.export.preprocessor)

    def left_open(self) -> set[Open]:
        return set()


class Detr(_FedAsDetr):
    """DETR and YOLOS: a softmax whose last class means no object."""

    name = "detr"
    model_types = ("detr", "yolos", "table-transformer")

    def layouts(self) -> Iterator[Layout]:
        for layout in super().layouts():
            yield replace(layout, activation="softmax", background="last", keeps_every_class=False)

    def reason_without_config(self) -> str | None:
        if self.selects_queries():
            return None
        if self.ends_in_no_object():
            return "most queries choose the last class, which means no object"
        # Its relatives with a mask and other numbers of queries score each class apart.
        if MASK in self.export.inputs and self.queries != _DETR_QUERIES:
            return None
        return "the graph does not select and sample queries as RT-DETR's does"


class DeformableDetr(_FedAsDetr):
    """Deformable and Conditional DETR: DETR's input, and a sigmoid for each class."""

    name = "deformable-detr"
    model_types = ("deformable_detr", "conditional_detr")

    def reason_without_config(self) -> str | None:
        # RT-DETR selects its queries, and takes no mask.
        if self.selects_queries() and MASK not in self.export.inputs:
            return None
        return self.reason_for_a_sigmoid()


class TransformersRtDetr(_Transformers):
    """RT-DETR and D-FINE: a stretched input, and a sigmoid for each class."""

    name = "transformers-rtdetr"
    model_types = ("rt_detr", "rt_detr_v2", "d_fine")

    def reason_without_config(self) -> str | None:
        if MASK in self.export.inputs:
            return None
        if self.selects_queries():
            return "the graph selects its queries, and samples features for them"
        return self.reason_for_a_sigmoid()

    @property
    def usual_recipe(self) -> Recipe:
        return _with_preprocessor(Recipe("stretch", antialias=True), self.export.preprocessor)


class RfDetr(_QueryFamily):
    """RF-DETR: `dets`, and logits named `labels`."""

    name = "rfdetr"
    logits_output = "labels"
    boxes_output = "dets"
    has_background_class = True
    usual_recipe = Recipe("stretch", (560, 560)).normalised_as(IMAGENET)


class RfDetrSegment(RfDetr):
    """RF-DETR's segmentation, which also gives the logits of a mask for each query.

    Each query's mask is one prototype, and a row's weights pick only its own. No output holds
    those weights, so no layout can describe them, and it has decoding code of its own.
    """

    name = "rfdetr-segment"
    task = Segment.name

    def fits(self) -> bool:
        masks = self.export.outputs.get(_MASKS)
        return super().fits() and masks is not None and masks.shape[1:-2] == (self.queries,)

    def evidence(self) -> list[str]:
        return [*super().evidence(), "it gives a mask for each query"]

    def own_columns(self) -> int:
        return self.queries

    def prototypes_output(self) -> str:
        return _MASKS

    def write_tail(self, tail: Tail) -> Value:
        g, found = tail.graph, super().write_tail(tail)
        weights = g.to_float(g.op("Equal", g.unsqueeze(tail.picked, 2), range(self.queries)))
        return g.concat(found, weights)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        found = super().decode(outputs, width, height)
        best = np.argsort(-found[:, 4], kind="stable")[: 4 * self.queries]
        weights = np.eye(self.queries)[best // self.layout.scores.width]
        return np.hstack([found[best], weights])


def _with_preprocessor(recipe: Recipe, preprocessor: Mapping[str, Any]) -> Recipe:
    """The recipe as a `preprocessor_config.json` changes it."""
    try:
        size = preprocessor.get("size")
        if isinstance(size, int):
            size = {"shortest_edge": size, "longest_edge": preprocessor.get("max_size")}
        if size and size.get("shortest_edge"):
            short, longest = int(size["shortest_edge"]), int(size.get("longest_edge") or 1333)
            recipe = replace(recipe, resize="short-side", size=(short, short), longest=longest)
        elif size and size.get("height"):
            recipe = replace(
                recipe, resize="stretch", size=(int(size["width"]), int(size["height"]))
            )
        if preprocessor.get("do_normalize") is False:
            return replace(recipe, mean=(0, 0, 0), std=(255, 255, 255))
        if preprocessor.get("do_normalize") and "image_mean" in preprocessor:
            mean, std = (in_levels(preprocessor[key]) for key in ("image_mean", "image_std"))
            return replace(recipe, mean=mean, std=std)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"preprocessor_config.json has a size, mean or std that cannot be read ({error!r}). "
            "Correct it, or move it away from the model."
        ) from error
    return recipe


def in_levels(fractions: list[float]) -> Triple:
    red, green, blue = (float(value) * 255 for value in fractions)
    return red, green, blue
