"""[N, 7] detections with the class before the box, as PINTO's exports and DetectionOutput give."""

import re
from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.export import Export, are_fractions, are_ids
from boxcar.families.family import RAW, Recipe
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.finished import in_any_units
from boxcar.families.layouts.layout import Field, Layout

_COLUMNS = 7
_USUAL_ORDER = ("batchno", "classid", "score", "x1y1x2y2")


class ClassFirstRows(LaidOut):
    name = "class-first-rows"

    def layouts(self) -> Iterator[Layout]:
        match list(self.export.outputs.items()):
            case [(name, values)] if values.shape[:-2] in ((), (1, 1)) and values.ndim > 1:
                if values.shape[-1] == _COLUMNS:
                    yield from in_any_units(self.export, self._layout(name, values.ndim))

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.class_ids is not None
        (name,) = layout.boxes.outputs
        if named_order(self.export):
            return [f"its output's name, {name}, lists the columns"]
        class_ids, scores = self.trial(layout.class_ids), self.trial(layout.scores)
        if not (len(scores) and are_ids(abs(class_ids)) and are_fractions(scores)):
            return []
        return [f"{name} is [N, 7]: image index, a class id, a score and a box"]

    def usual_recipe(self) -> Recipe:
        return replace(RAW, resize="stretch", channel_order="bgr")

    def _layout(self, name: str, rank: int) -> Layout:
        table, fields, start = Field((name,), "NNNC"[-rank:]), {}, 0
        for word in named_order(self.export) or _USUAL_ORDER:
            is_box = word[0] in "xy"
            fields["box" if is_box else word] = table.at(start, start + (4 if is_box else 1))
            start += 4 if is_box else 1
        return Layout(
            fields["box"],
            fields["score"],
            "yxyx" if "y1x1y2x2" in name.lower() else "xyxy",
            class_ids=fields["classid"],
            image_index=fields["batchno"],
            nms=False,
        )


def named_order(export: Export) -> list[str]:
    """The columns, where the output has a name like `batchno_classid_score_x1y1x2y2`."""
    name = next(iter(export.outputs), "").lower()
    words: list[str] = re.findall("batchno|classid|score|x1y1x2y2|y1x1y2x2", name)
    plain = [word.replace("y1x1y2x2", "x1y1x2y2") for word in words]
    return words if sorted(plain) == sorted(_USUAL_ORDER) else []
