"""Families whose graphs pick the classes, and give finished boxes, scores and class ids."""

import re
from collections.abc import Iterator
from dataclasses import replace

from boxcar.core.geometry import ResizeMode
from boxcar.families.detectors.ssd import boxes_and_scores
from boxcar.families.export import Export, are_fractions, are_ids
from boxcar.families.family import RAW, Family, Open, Recipe
from boxcar.families.inputs import TARGET_SIZES
from boxcar.families.layouts.axes import column_beside, list_table
from boxcar.families.layouts.family import InferredFamily, LayoutFamily
from boxcar.families.layouts.layout import Background, Field, Layout
from boxcar.families.layouts.units import in_any_units

_CLASS_FIRST_ORDER = ("batchno", "classid", "score", "x1y1x2y2")


class RtDetr(LayoutFamily):
    """RT-DETR, D-FINE and DEIM from their own repositories: `labels`, `boxes` and `scores`."""

    name = "rtdetr"
    confidence = 0.5
    usual_recipe = Recipe("stretch", antialias=True)

    def layouts(self) -> Iterator[Layout]:
        layout = _three_outputs(self.export, "boxes", "scores", "labels")
        if layout and "B" in layout.boxes.axes:
            yield replace(layout, has_fixed_rows=True)

    def evidence(self) -> list[str]:
        if TARGET_SIZES not in self.export.inputs:
            return []
        return [f"it takes {TARGET_SIZES}, and gives labels, boxes and scores"]


class YoloV7EndToEnd(LayoutFamily):
    """YOLOv7 exported with `--end2end`: [N, 7] detections for the whole batch."""

    name = "yolov7-end2end"

    def layouts(self) -> Iterator[Layout]:
        name = self.export.only_output(2)
        if name and (row := list_table(self.export, name, 7)):
            yield Layout(
                row.at(1, 5), row.at(6), class_ids=row.at(5), image_index=row.at(0), nms=False
            )

    def evidence(self) -> list[str]:
        rows, (name,) = self.whole_rows(), self.layout.boxes.outputs
        if _columns_in_name(name) or not (are_ids(rows[:, [0, 5]]) and are_fractions(rows[:, 6])):
            return []
        return [f"{name} is [N, 7]: image index, a box in pixels, a class id and a score"]

    def variants(self) -> list[Family]:
        other_order = ClassFirstRows(self.export)
        return [other_order, *other_order.variants()] if other_order.fits() else []


class ClassFirstRows(InferredFamily):
    """[N, 7] with the class before the box, as PINTO's exports and DetectionOutput give."""

    name = "class-first-rows"
    usual_recipe = replace(RAW, resize="stretch", channel_order="bgr")

    def layouts(self) -> Iterator[Layout]:
        match list(self.export.outputs.items()):
            case [(name, values)] if values.shape[:-2] in ((), (1, 1)) and values.ndim > 1:
                if values.shape[-1] == 7:
                    # It has no batch axis: one table holds the rows of all images.
                    row = Field((name,), "N" * (values.ndim - 1) + "C")
                    yield from in_any_units(self.export, self._layout_of(row))

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.class_ids is not None
        (name,) = layout.boxes.outputs
        if _columns_in_name(name):
            return [f"its output's name, {name}, lists the columns"]
        class_ids, scores = self.trial(layout.class_ids), self.trial(layout.scores)
        if not (len(scores) and are_ids(abs(class_ids)) and are_fractions(scores)):
            return []
        return [f"{name} is [N, 7]: image index, a class id, a score and a box"]

    def _layout_of(self, row: Field) -> Layout:
        (name,), fields, start = row.outputs, {}, 0
        for word in _columns_in_name(name) or _CLASS_FIRST_ORDER:
            fields[word] = row.at(start, start + (4 if word == "x1y1x2y2" else 1))
            start = fields[word].stop
        return Layout(
            fields["x1y1x2y2"],
            fields["score"],
            "yxyx" if "y1x1y2x2" in name.lower() else "xyxy",
            class_ids=fields["classid"],
            image_index=fields["batchno"],
            nms=False,
        )


class Finished(InferredFamily):
    """The base of the families that are known by their outputs' names and types alone."""

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.class_ids is not None
        if not are_ids(abs(self.trial(layout.class_ids))):
            return []
        fields = (layout.boxes, layout.scores, layout.class_ids)
        names = dict.fromkeys([*(field.outputs[0] for field in fields), layout.count])
        return [f"it gives finished detections, in {', '.join(filter(None, names))}"]


class Torchvision(Finished):
    """torchvision's detectors: one image's boxes, labels and scores, with no batch axis."""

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
        if len(export.outputs) == 3 and (layout := _three_outputs(export, *names)):
            yield replace(layout, background="first")

    @property
    def usual_recipe(self) -> Recipe:
        return _self_resizing_recipe(self.export, 800, if_fixed="top-left")

    def left_open(self) -> set[Open]:
        return set() if _follows_image(self.export) else {"resize"}


class TensorFlow(Finished):
    """The TensorFlow Object Detection API: `detection_boxes`, with y first, and classes from 1."""

    name = "tensorflow"
    confidence = 0.5

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        parts = ("boxes", "scores", "classes")
        names = [_output_named(export, rf"^detection_{part}(:0)?$") for part in parts]
        if layout := _three_outputs(export, *names):
            count = _output_named(export, "^num_detections")
            layout = replace(layout, box_format="yxyx", background="first", count=count)
            yield from in_any_units(export, layout, usual="fractions")

    @property
    def usual_recipe(self) -> Recipe:
        return _self_resizing_recipe(self.export, 640, if_fixed="stretch")

    def left_open(self) -> set[Open]:
        return {"mean"} if _follows_image(self.export) else {"resize", "mean"}


class EfficientNms(Finished):
    """Exports for TensorRT's EfficientNMS: a count, boxes, scores and classes, or the plugin."""

    name = "efficient-nms"

    def layouts(self) -> Iterator[Layout]:
        layout = self._of_outputs() if self.export.cut_nms is None else self._of_plugin()
        if layout:
            yield from in_any_units(self.export, layout)

    def evidence(self) -> list[str]:
        if self.export.cut_nms is not None:
            return ["it ends in the EfficientNMS plugin, which boxcar's own NMS replaces"]
        return [] if TensorFlow(self.export).fits() else super().evidence()

    def _of_outputs(self) -> Layout | None:
        export = self.export
        names = [_output_named(export, word) for word in ("box", "score", "class|label")]
        layout, count = _three_outputs(export, *names), _output_named(export, "num|count")
        if not (layout and count) or len(export.outputs) != 4 or TARGET_SIZES in export.inputs:
            return None
        return replace(layout, count=count)

    def _of_plugin(self) -> Layout | None:
        attributes = self.export.cut_nms or {}
        if not (layout := boxes_and_scores(self.export, *self.export.outputs)):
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


def _three_outputs(
    export: Export, boxes: str | None, scores: str | None, labels: str | None
) -> Layout | None:
    """Corners, scores and class ids, row for row. None if the outputs are not those."""
    if not (boxes and scores and labels and {boxes, scores, labels} <= export.outputs.keys()):
        return None
    if not (corners := list_table(export, boxes, 4)):
        return None
    score, class_id = (column_beside(export, name, corners) for name in (scores, labels))
    return Layout(corners, score, class_ids=class_id, nms=False) if score and class_id else None


def _output_named(export: Export, pattern: str) -> str | None:
    """The one output whose name holds the pattern."""
    names = [name for name in export.outputs if re.search(pattern, name, re.IGNORECASE)]
    return names[0] if len(names) == 1 else None


def _columns_in_name(name: str) -> list[str]:
    """The order of the columns, if an output has a name like `batchno_classid_score_x1y1x2y2`."""
    plain = name.lower().replace("y1x1y2x2", "x1y1x2y2")
    words: list[str] = re.findall("|".join(_CLASS_FIRST_ORDER), plain)
    return words if sorted(words) == sorted(_CLASS_FIRST_ORDER) else []


def _follows_image(export: Export) -> bool:
    return not (export.fixed_size or export.overrides.square)


def _self_resizing_recipe(export: Export, short_side: int, if_fixed: ResizeMode) -> Recipe:
    """The recipe for a graph that resizes by itself, and so gets each image in its own shape."""
    mode: ResizeMode = "short-side" if _follows_image(export) else if_fixed
    return Recipe(mode, (short_side, short_side), padding=0)
