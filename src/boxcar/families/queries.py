"""What the families that give logits and a box for each query have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.families import rows
from boxcar.families.export import shape_text
from boxcar.families.family import Family, Open, Recipe
from boxcar.families.overrides import Triple
from boxcar.families.tail import Tail

DETR_QUERIES = 100


class QueryFamily(Family):
    """Scores are a sigmoid of the logits, and the best pairs of query and class are kept."""

    confidence = 0.5
    logits: ClassVar[str] = "logits"
    boxes: ClassVar[str] = "pred_boxes"

    def fits(self) -> bool:
        logits, boxes = (self.export.outputs.get(name) for name in (self.logits, self.boxes))
        return logits is not None and boxes is not None and boxes.shape == (*logits.shape[:2], 4)

    def left_open(self) -> set[Open]:
        return set() if self.export.preprocessor.get("size") else {"size"}

    def classes(self) -> int:
        return int(self.trial_logits.shape[2])

    def write_tail(self, tail: Tail) -> Value:
        scores = tail.graph.op("Sigmoid", tail.output(self.logits))
        return tail.best_pairs(self.pixel_boxes(tail), scores, self.queries, self.classes())

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        boxes = rows.in_pixels(rows.corners(outputs[self.boxes][0]), width, height)
        return self.score(boxes, outputs[self.logits][0])

    def score(self, boxes: Array, logits: Array) -> Array:
        return rows.every_class(boxes, rows.sigmoid(logits))

    def pixel_boxes(self, tail: Tail) -> Value:
        return tail.in_pixels(tail.corners(tail.output(self.boxes)))

    @property
    def trial_logits(self) -> Array:
        return self.export.outputs[self.logits]

    @property
    def queries(self) -> int:
        return int(self.trial_logits.shape[1])

    def ports(self) -> str:
        return f"it gives {self.boxes} and {self.logits} {shape_text(self.trial_logits)}"

    def selects_queries(self) -> bool:
        """Whether the graph picks its queries from the encoder and samples around them, as RT-DETR
        does.
        """
        return {"TopK", "GridSample"} <= self.export.operators

    def ends_in_no_object(self) -> bool:
        """Whether most queries choose the last class, which in DETR means no object."""
        last = self.trial_logits.shape[2] - 1
        chosen = self.trial_logits.argmax(axis=2) == last
        return bool(chosen.mean() > 0.5 and self.trial_logits[..., last][chosen].mean() > 0)


def with_preprocessor(recipe: Recipe, preprocessor: Mapping[str, Any]) -> Recipe:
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
