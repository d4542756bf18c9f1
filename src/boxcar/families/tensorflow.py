"""The TensorFlow Object Detection API: `detection_boxes`, with y first, and classes from 1."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.family import Open, Recipe
from boxcar.families.layouts.finished import Finished, in_any_units, output_named, three_outputs
from boxcar.families.layouts.layout import Layout


class TensorFlow(Finished):
    name = "tensorflow"
    confidence = 0.5

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        parts = ("boxes", "scores", "classes")
        names = [output_named(export, rf"^detection_{part}(:0)?$") for part in parts]
        if layout := three_outputs(export, *names):
            count = output_named(export, "^num_detections")
            layout = replace(layout, box_format="yxyx", background="first", count=count)
            yield from in_any_units(export, layout, usual="fractions")

    def usual_recipe(self) -> Recipe:
        return self.as_it_comes(640, "stretch")

    def left_open(self) -> set[Open]:
        return {"mean"} if self.follows_image() else {"resize", "mean"}
