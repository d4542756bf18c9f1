"""Exports for TensorRT's EfficientNMS: a count, boxes, scores and classes, or the plugin itself."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.inputs import TARGET_SIZES
from boxcar.families.layouts.finished import Finished, in_any_units, output_named, three_outputs
from boxcar.families.layouts.layout import Background, Layout
from boxcar.families.ssd import pair_of
from boxcar.families.tensorflow import TensorFlow


class EfficientNms(Finished):
    name = "efficient-nms"

    def layouts(self) -> Iterator[Layout]:
        if layout := self._of_outputs() if self.export.cut_nms is None else self._of_plugin():
            yield from in_any_units(self.export, layout)

    def evidence(self) -> list[str]:
        if self.export.cut_nms is not None:
            return ["it ends in the EfficientNMS plugin, which boxcar's own NMS replaces"]
        return [] if TensorFlow(self.export).fits() else super().evidence()

    def _of_outputs(self) -> Layout | None:
        export = self.export
        names = [output_named(export, word) for word in ("box", "score", "class|label")]
        layout, count = three_outputs(export, *names), output_named(export, "num|count")
        if not (layout and count) or len(export.outputs) != 4 or TARGET_SIZES in export.inputs:
            return None
        return replace(layout, count=count)

    def _of_plugin(self) -> Layout | None:
        attributes, layout = self.export.cut_nms or {}, pair_of(self.export, *self.export.outputs)
        if layout is None:
            return None
        places: dict[int, Background] = {layout.scores.width - 1: "last", 0: "first", -1: "none"}
        if (background := places.get(attributes.get("background_class", -1))) is None:
            return None
        return replace(
            layout,
            box_format="cxcywh" if attributes.get("box_coding") else "xyxy",
            activation="sigmoid" if attributes.get("score_activation") else "none",
            background=background,
        )
