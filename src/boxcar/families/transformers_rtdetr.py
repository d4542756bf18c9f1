"""RT-DETR and D-FINE from transformers: DETR's output names, but a sigmoid for each class."""

from boxcar.families.family import Recipe
from boxcar.families.inputs import MASK
from boxcar.families.queries import DETR_QUERIES, QueryFamily, with_preprocessor

_MODEL_TYPES = ("rt_detr", "rt_detr_v2", "d_fine")


class TransformersRtDetr(QueryFamily):
    name = "transformers-rtdetr"

    def evidence(self) -> list[str]:
        if model_type := self.export.config.get("model_type"):
            said = f"config.json says {model_type}"
            return [self.ports(), said] if model_type in _MODEL_TYPES else []
        if MASK in self.export.inputs:
            return []
        if self.selects_queries():
            return [self.ports(), "the graph selects its queries, and samples features for them"]
        if self.ends_in_no_object() or self.queries == DETR_QUERIES:
            return []
        return [self.ports(), "no class stands for no object"]

    def recipe(self) -> Recipe:
        return with_preprocessor(Recipe("stretch", antialias=True), self.export.preprocessor)
