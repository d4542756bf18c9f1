"""Deformable and Conditional DETR from transformers: DETR's input, and a sigmoid for each class."""

from boxcar.families.detr import detr_recipe
from boxcar.families.family import Open, Recipe
from boxcar.families.inputs import MASK
from boxcar.families.queries import DETR_QUERIES, QueryFamily

_MODEL_TYPES = ("deformable_detr", "conditional_detr")


class DeformableDetr(QueryFamily):
    name = "deformable-detr"

    def evidence(self) -> list[str]:
        if model_type := self.export.config.get("model_type"):
            said = f"config.json says {model_type}"
            return [self.ports(), said] if model_type in _MODEL_TYPES else []
        # RT-DETR selects its queries, and takes no mask.
        if self.selects_queries() and MASK not in self.export.inputs:
            return []
        if self.ends_in_no_object() or self.queries == DETR_QUERIES:
            return []
        return [self.ports(), "no class stands for no object"]

    def recipe(self) -> Recipe:
        return detr_recipe(self.export)

    def left_open(self) -> set[Open]:
        return set()
