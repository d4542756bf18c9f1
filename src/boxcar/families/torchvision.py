"""torchvision's detectors: one image's boxes, labels and scores, with no batch axis."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.family import Open, Recipe
from boxcar.families.layouts.finished import Finished, three_outputs
from boxcar.families.layouts.layout import Layout


class Torchvision(Finished):
    name = "torchvision"
    confidence = 0.5

    def layouts(self) -> Iterator[Layout]:
        # By type, because its models give them in different orders, and users name them wrongly.
        export = self.export
        by_kind = {
            (values.ndim, name in export.integer_outputs): name
            for name, values in export.outputs.items()
        }
        names = [by_kind.get(kind) for kind in ((2, False), (1, False), (1, True))]
        if len(export.outputs) == 3 and (layout := three_outputs(export, *names)):
            yield replace(layout, background="first")

    def usual_recipe(self) -> Recipe:
        return self.as_it_comes(800, "top-left")

    def left_open(self) -> set[Open]:
        return set() if self.follows_image() else {"resize"}
