"""Layouts that an unknown export's shapes allow, for photos to choose among."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations, product

from boxcar.core.arrays import Array
from boxcar.families.columns import follows
from boxcar.families.export import Export, are_fractions
from boxcar.families.layouts.axes import heads, row_count, tables
from boxcar.families.layouts.conventions import POINTS_IN_ANCHORS, POINTS_IN_STRIDES
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.landmarks import decoded_points, decoded_rows, offset_points
from boxcar.families.layouts.layout import (
    PLAIN_FORMATS,
    AnchorOrder,
    Background,
    Field,
    Grid,
    Layout,
    PlainFormat,
    Units,
)
from boxcar.families.layouts.units import likely_units

_MAX_PARTS = 4
_MIN_BIN_COLUMNS = 8
_MIN_ROWS_TO_JUDGE = 30
_PLAIN_UNITS: tuple[Units, ...] = ("pixels", "fractions")


def guesses(export: Export) -> Iterator[Layout]:
    """Yields them roughly from the likeliest down."""
    for parts, grid in _tables(export):
        for row in (part for part in parts if part.width > 4):
            units = likely_units(table(export.outputs, row.at(0, 4)))[0]
            if with_points := decoded_rows(export, row, units):
                yield with_points
        for layout in _assignments(export, parts[:_MAX_PARTS]):
            boxes = table(export.outputs, layout.boxes)
            scored = _with_activation(export, layout)
            for box_format in _plain_formats(boxes):
                plain = replace(scored, box_format=box_format, units=likely_units(boxes)[0])
                yield _with_keypoints(export, plain, parts)
            if grid and not layout.class_ids:
                for each in _on_grid(replace(scored, grid=grid)):
                    yield _with_keypoints(export, each, parts)


def near_misses(layout: Layout) -> Iterator[Layout]:
    """Yields the same columns in other forms, to catch a small mistake in a contract."""
    grid, points = layout.grid, layout.keypoints
    if grid is None:
        for box_format, units in product(PLAIN_FORMATS, _PLAIN_UNITS):
            yield replace(layout, box_format=box_format, units=units)
        if points:
            yield from (replace(layout, keypoints=replace(points, units=u)) for u in _PLAIN_UNITS)
    else:
        if not grid.anchors:
            yield from _on_grid(layout)
        if max(grid.per_cell) > 1 and grid.order != "in-columns":
            other: AnchorOrder = "by-cell" if grid.order == "by-anchor" else "by-anchor"
            yield replace(layout, grid=replace(grid, order=other))
        if points:
            codings = POINTS_IN_STRIDES + POINTS_IN_ANCHORS if grid.anchors else POINTS_IN_STRIDES
            yield from (replace(layout, keypoints=each.applied_to(points)) for each in codings)
    yield replace(layout, activation="sigmoid" if layout.activation == "none" else "none")
    if layout.box_format == "yolov5":
        yield replace(layout, box_activation="none", activation="none")
        yield replace(layout, box_activation="sigmoid", activation="sigmoid")


def _plain_formats(boxes: Array) -> Sequence[PlainFormat]:
    """The formats that these boxes may have without a grid, the likeliest first."""
    if boxes.shape[1] != 4:
        return ()
    # A second corner moves with the first, and a size does not.
    are_sizes = len(boxes) > _MIN_ROWS_TO_JUDGE and not follows(boxes[:, 2], boxes[:, 0])
    return PLAIN_FORMATS[::-1] if are_sizes else PLAIN_FORMATS


def _with_keypoints(export: Export, layout: Layout, parts: list[Field]) -> Layout:
    """The layout with an output that it leaves over as its keypoints, if that behaves so."""
    used = (layout.boxes, layout.scores, layout.objectness, layout.class_ids)
    for part in parts:
        if any(each and each.outputs == part.outputs for each in used):
            continue
        if layout.grid:
            for points in offset_points(export, part):
                form = replace(points, units="strides", centre=layout.grid.centre)
                return replace(layout, keypoints=form)
        elif own := decoded_points(export, part, table(export.outputs, layout.boxes)):
            return replace(layout, keypoints=replace(own, units=layout.units))
    return layout


def _tables(export: Export) -> Iterator[tuple[list[Field], Grid | None]]:
    """Yields outputs that have equally many rows, and the grid that those rows may be."""
    for per_cell in (1, 2):
        for head in heads(export, per_cell, min_levels=1):
            if head.order != "in-columns":
                yield (
                    head.parts,
                    Grid.regular(head.strides, per_cell, order=head.order or "by-cell"),
                )
    outputs = {name: values for name, values in export.outputs.items() if values.size != 1}
    is_batched = any(values.ndim > 2 for values in outputs.values())
    by_rows: dict[int, list[Field]] = {}
    for name, values in outputs.items():
        if is_batched and values.ndim == 2:
            fields = [Field((name,), "BN")]
        elif is_batched and values.ndim == 1:
            fields = []
        else:
            fields = tables(export, name)
        for field in (each for each in fields if each.width):
            by_rows.setdefault(row_count(export, field), []).append(field)
    for rows in sorted(by_rows, key=lambda rows: (-len(by_rows[rows]), -rows)):
        yield sorted(by_rows[rows], key=lambda field: field.width), None


def _assignments(export: Export, parts: list[Field]) -> Iterator[Layout]:
    """Yields each way to assign the columns to the boxes, the scores and the rest."""
    count = next((name for name, values in export.outputs.items() if values.size == 1), None)
    for part in parts:
        if part.width in (6, 7):
            yield from _finished_rows(part, count)
        if part.width > 4:
            yield Layout(part.at(0, 4), part.at(4, part.stop))
            yield Layout(part.at(part.stop - 4, part.stop), part.at(0, part.stop - 4))
        if part.width > 6:
            yield Layout(part.at(0, 4), part.at(5, part.stop), objectness=part.at(4))
    for boxes, second in permutations(parts, 2):
        if boxes.width == 5 and second.width == 1:
            yield Layout(boxes.at(0, 4), boxes.at(4), class_ids=second, count=count, nms=False)
        if boxes.width == 4 or (boxes.width >= _MIN_BIN_COLUMNS and boxes.width % 4 == 0):
            for third in (each for each in parts if each.width == 1 and each != second):
                if second.width == 1:
                    yield Layout(boxes, second, class_ids=third, count=count, nms=False)
                yield Layout(boxes, second, objectness=third)
            yield Layout(boxes, second)


def _finished_rows(rows: Field, count: str | None) -> Iterator[Layout]:
    """Yields each order of a box, a score and a class id, after an image index if there is one."""
    image_index = rows.at(0) if rows.width == 7 else None
    for order in permutations(("boxes", "scores", "class_ids")):
        at, start = {}, 1 if image_index else 0
        for key in order:
            at[key] = rows.at(start, start + (4 if key == "boxes" else 1))
            start = at[key].stop
        yield Layout(
            at["boxes"],
            at["scores"],
            class_ids=at["class_ids"],
            image_index=image_index,
            count=count,
            nms=False,
        )


def _with_activation(export: Export, layout: Layout) -> Layout:
    """The layout with the activation and the background that its scores' values suggest."""
    scores = table(export.outputs, layout.scores)
    is_activated = are_fractions(scores)
    if scores.shape[1] > 1 and len(scores) and not layout.objectness:
        # Where most rows choose the first class or the last, and firmly, that is the background.
        columns: dict[Background, int] = {"first": 0, "last": scores.shape[1] - 1}
        for background, column in columns.items():
            if (scores.argmax(axis=1) == column).mean() > 0.5 and scores[:, column].mean() > 0.5:
                return replace(
                    layout, activation="none" if is_activated else "softmax", background=background
                )
    return layout if is_activated or layout.class_ids else replace(layout, activation="sigmoid")


def _on_grid(layout: Layout) -> Iterator[Layout]:
    """Yields the layout in each format that needs a grid but no anchors."""
    assert layout.grid is not None
    for centre in (0.5, 0):
        sides = replace(
            layout,
            box_format="distances" if layout.boxes.width == 4 else "bins",
            grid=replace(layout.grid, centre=centre),
        )
        yield from (replace(sides, units="strides"), replace(sides, units="pixels"))
    if layout.boxes.width == 4:
        yield replace(layout, box_format="yolox", units="strides")
