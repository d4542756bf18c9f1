"""What the families have in common whose graphs run NMS, and give boxes, scores and labels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from boxcar.core.geometry import ResizeMode
from boxcar.families.export import Export, are_ids
from boxcar.families.family import Recipe
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import LaidOut, likely_units
from boxcar.families.layouts.layout import Field, Layout, Units


class Finished(LaidOut):
    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.class_ids is not None
        if not are_ids(abs(self.trial(layout.class_ids))):
            return []
        fields = (layout.boxes, layout.scores, layout.class_ids)
        names = dict.fromkeys([*(field.outputs[0] for field in fields), layout.count])
        return [f"it gives finished detections, in {', '.join(filter(None, names))}"]

    def as_it_comes(self, short_side: int, squared: ResizeMode) -> Recipe:
        """The recipe for a graph that resizes by itself, and so gets each image in its shape."""
        mode: ResizeMode = "short-side" if self.follows_image() else squared
        return Recipe(mode, (short_side, short_side), padding=0)

    def follows_image(self) -> bool:
        return not (self.export.fixed_size or self.export.overrides.square)


def output_named(export: Export, pattern: str) -> str | None:
    """The one output whose name holds the pattern."""
    names = [name for name in export.outputs if re.search(pattern, name, re.IGNORECASE)]
    return names[0] if len(names) == 1 else None


def three_outputs(
    export: Export, boxes: str | None, scores: str | None, labels: str | None
) -> Layout | None:
    """Corners, scores and class ids, row for row. None where the shapes are not those."""
    if not (boxes and scores and labels):
        return None
    rows = export.outputs[boxes].shape[:-1]
    if export.outputs[boxes].shape[-1:] != (4,) or len(rows) not in (1, 2):
        return None
    axes = "BN"[-len(rows) :]
    forms = {rows: axes, (*rows, 1): axes + "C"}
    score_axes, label_axes = (forms.get(export.outputs[name].shape) for name in (scores, labels))
    if not (score_axes and label_axes):
        return None
    return Layout(
        boxes=Field((boxes,), axes + "C", 0, 4),
        scores=Field((scores,), score_axes),
        class_ids=Field((labels,), label_axes),
        nms=False,
    )


def in_any_units(export: Export, layout: Layout, usual: Units = "pixels") -> Iterator[Layout]:
    """The layout in the likelier units, then in the others, and then with x and y swapped."""
    swapped = {"xyxy": "yxyx", "yxyx": "xyxy"}.get(layout.box_format)
    units = likely_units(table(export.outputs, layout.boxes), usual)
    yield from (replace(layout, units=each) for each in units)
    if swapped:
        other = replace(layout, box_format="yxyx" if swapped == "yxyx" else "xyxy")
        yield from (replace(other, units=each) for each in units)
