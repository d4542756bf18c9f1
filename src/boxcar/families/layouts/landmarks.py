"""Finding the keypoints among the columns that follow a box."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.core.arrays import Array
from boxcar.families.columns import (
    are_offsets,
    are_quiet,
    coordinates_of,
    favour_one_class,
    follows,
    offset_columns,
    point_columns,
)
from boxcar.families.export import Export, are_fractions
from boxcar.families.layouts.conventions import YOLOV5_FACE_CLASS, YOLOV7_CLASS
from boxcar.families.layouts.decode import activated, table
from boxcar.families.layouts.layout import Field, Keypoints, Layout, PlainFormat, Units
from boxcar.families.layouts.units import needed_activation

_MIN_POINTS = 2
_MIN_SETTLED_SCORE = 0.9


def decoded_rows(export: Export, row: Field, units: Units) -> Layout | None:
    """Reads rows that hold a decoded box, and then scores and decoded points in any order."""
    boxes = table(export.outputs, row.at(0, 4))
    points = decoded_points(export, row.at(4, row.stop), boxes)
    if points is None:
        return None
    before, after = row.at(4, points.field.start), row.at(points.field.stop, row.stop)
    scores = before if before.width else after
    if not scores.width or (after.width and before.width > 1):
        return None
    box_format: PlainFormat = "xyxy" if follows(boxes[:, 2], boxes[:, 0]) else "cxcywh"
    layout = Layout(row.at(0, 4), scores, box_format, units, keypoints=replace(points, units=units))
    if before.width and after.width:
        return with_objectness(export, layout, before, after)
    # Without an objectness before them, scores must themselves be low on the background.
    if are_quiet(table(export.outputs, scores)):
        return layout
    return with_objectness(
        export, layout, scores.at(scores.start), scores.at(scores.start + 1, scores.stop)
    )


def decoded_points(export: Export, rest: Field, boxes: Array) -> Keypoints | None:
    """The points among these columns, which are the pairs that move with the box."""
    starts = point_columns(table(export.outputs, rest), boxes)
    if len(starts) < _MIN_POINTS or (step := starts[1] - starts[0]) not in (2, 3):
        return None
    stop = starts[0] + step * len(starts)
    if stop > rest.width or starts != list(range(starts[0], stop, step)):
        return None
    return _points_in(export, rest.at(rest.start + starts[0], rest.start + stop), step)


def offset_points(export: Export, field: Field, folded: int = 1) -> Iterator[Keypoints]:
    """Yields each way to read all these columns as offsets of points from a cell."""
    values = table(export.outputs, field, folded)
    for step in (3, 2):
        count, left_over = divmod(field.width, step)
        suits_metadata = export.literal("kpt_shape") in (None, [count, step])
        if left_over or count < _MIN_POINTS or not suits_metadata:
            continue
        if are_offsets(coordinates_of(values, step)):
            yield _points_in(export, field, step, folded)


def splits(export: Export, rest: Field, folded: int = 1) -> Iterator[tuple[Field, Keypoints]]:
    """Yields each way to divide columns into scores and offsets of points, in either order.

    Fewer classes come first. There may be none, as an objectness is all that one class needs.
    """
    are_offset = offset_columns(table(export.outputs, rest, folded))[None]
    for classes in range(rest.width):
        first, last = rest.start + classes, rest.stop - classes
        points_first = (rest.at(last, rest.stop), rest.at(rest.start, last))
        scores_first = (rest.at(rest.start, first), rest.at(first, rest.stop))
        for scores, field in [points_first, scores_first] if classes else [points_first]:
            own = are_offset[:, field.start - rest.start : field.stop - rest.start]
            if not any(coordinates_of(own, step).all() for step in (2, 3)):
                continue  # a quick test first, as a model may have a thousand classes
            values = table(export.outputs, scores, folded)
            if favour_one_class(activated(values, needed_activation(values))):
                yield from ((scores, points) for points in offset_points(export, field, folded))


def with_objectness(export: Export, layout: Layout, objectness: Field, classes: Field) -> Layout:
    """The layout with these columns as its scores. There may be no column for classes."""
    is_multiplied_in = classes.width > 0
    if classes.width == 1:
        scores = activated(table(export.outputs, classes, layout.folded), layout.activation)
        is_middling = not (scores.min() > _MIN_SETTLED_SCORE or are_quiet(scores))
        is_multiplied_in = (YOLOV7_CLASS if is_middling else YOLOV5_FACE_CLASS).is_multiplied_in
    if is_multiplied_in:
        return replace(layout, scores=classes, objectness=objectness)
    return replace(layout, scores=objectness)


def _points_in(export: Export, field: Field, step: int, folded: int = 1) -> Keypoints:
    confidences = table(export.outputs, field, folded)[:, 2::3]
    is_raw = step == 3 and not are_fractions(confidences)
    return Keypoints(field, step, activation="sigmoid" if is_raw else "none")
