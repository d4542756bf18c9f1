"""DETR and YOLOS from transformers: a softmax whose last class means no object."""

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.export import Export
from boxcar.families.family import IMAGENET, Open, Recipe
from boxcar.families.inputs import MASK
from boxcar.families.queries import DETR_QUERIES, QueryFamily, with_preprocessor
from boxcar.families.tail import Tail

_MODEL_TYPES = ("detr", "yolos", "table-transformer")
_YOLOS_PATCH = 16


class Detr(QueryFamily):
    name = "detr"

    def evidence(self) -> list[str]:
        if model_type := self.export.config.get("model_type"):
            said = f"config.json says {model_type}"
            return [self.ports(), said] if model_type in _MODEL_TYPES else []
        if self.selects_queries():
            return []
        if self.ends_in_no_object():
            return [self.ports(), "most queries choose the last class, which means no object"]
        # Its relatives with a mask and other numbers of queries score each class apart.
        if MASK in self.export.inputs and self.queries != DETR_QUERIES:
            return []
        return [self.ports(), "the graph does not select and sample queries as RT-DETR's does"]

    def recipe(self) -> Recipe:
        return detr_recipe(self.export)

    def left_open(self) -> set[Open]:
        return set()

    def classes(self) -> int:
        return super().classes() - 1

    def write_tail(self, tail: Tail) -> Value:
        g = tail.graph
        scores = g.slice(g.op("Softmax", tail.output(self.logits), axis=2), 0, -1)
        return tail.best_class(self.pixel_boxes(tail), scores, self.queries)

    def score(self, boxes: Array, logits: Array) -> Array:
        return rows.best_class(boxes, rows.softmax(logits)[:, :-1])


def detr_recipe(export: Export) -> Recipe:
    stride = _YOLOS_PATCH if export.first_kernel == _YOLOS_PATCH else 1
    usual = Recipe("short-side", (800, 800), stride, antialias=True).normalised_as(IMAGENET)
    return with_preprocessor(usual, export.preprocessor)
