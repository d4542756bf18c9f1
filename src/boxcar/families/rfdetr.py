"""RF-DETR: `dets`, and logits named `labels`."""

from boxcar.families.family import IMAGENET, Recipe
from boxcar.families.queries import QueryFamily


class RfDetr(QueryFamily):
    name = "rfdetr"
    logits = "labels"
    boxes = "dets"
    has_background_class = True

    def evidence(self) -> list[str]:
        return [self.ports()]

    def recipe(self) -> Recipe:
        return Recipe("stretch", (560, 560)).normalised_as(IMAGENET)
