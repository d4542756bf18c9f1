"""Any other detector, as a contract file describes it."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError, quoted
from boxcar.families.export import Export, outputs_text, shape_text
from boxcar.families.layouts.contract import Columns, Contract, Points
from boxcar.families.layouts.conventions import YOLOV5_FACE_POINTS, YOLOV7_POINTS, YUNET_POINTS
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.layouts.guesses import near_misses
from boxcar.families.layouts.layout import (
    PLAIN_FORMATS,
    USUAL_VARIANCES,
    Field,
    Grid,
    Keypoints,
    Layout,
    Variances,
)

_USUAL_AXES = {1: "N", 2: "NC", 3: "BNC", 4: "BCHW", 5: "BAHWC"}


class Contracted(InferredFamily):
    """The family of an export that `--contract` describes.

    Its other layouts are small variations of the contract. Photos compare them with it, to catch
    a mistake and to name the keys that would hold.
    """

    name = "contract"

    def layouts(self) -> Iterator[Layout]:
        contract = self.export.overrides.contract
        assert contract is not None
        layout = _layout_of(contract, self.export)
        yield layout
        yield from near_misses(layout)

    def evidence(self) -> list[str]:
        return ["--contract describes it"]


def _layout_of(contract: Contract, export: Export) -> Layout:
    """Turns a contract into a layout. Raises `ModelError` if it does not suit the outputs."""
    grid = _grid(contract)
    folded = grid.folded if grid else 1
    boxes = _field("boxes", contract.boxes, export, None, folded)
    others = {
        key: _field(key, section, export, boxes, folded)
        for key in ("scores", "objectness", "class_ids", "keypoints", "image_index")
        if (section := getattr(contract, key))
    }
    if contract.count and _output("count", contract.count, export).size != 1:
        raise _unsuited("count", f"{contract.count} is not one number for an image")
    layout = Layout(
        boxes=boxes,
        scores=others["scores"],
        box_format=contract.boxes.format,
        units=contract.boxes.units or ("strides" if grid else "pixels"),
        box_activation=contract.boxes.activation,
        activation=contract.scores.activation,
        background=contract.scores.background,
        objectness=others.get("objectness"),
        class_ids=others.get("class_ids"),
        combination=contract.objectness.combination if contract.objectness else "product",
        variances=_variances(contract),
        image_index=others.get("image_index"),
        count=contract.count,
        grid=grid,
        nms=not contract.class_ids if contract.nms is None else contract.nms,
    )
    if contract.keypoints:
        points = _keypoints(contract.keypoints, others["keypoints"], layout)
        layout = replace(layout, keypoints=points)
    _check_widths(layout, others)
    rows = len(table(export.outputs, boxes, folded))
    for key, field in others.items():
        if (own := len(table(export.outputs, field, folded))) != rows:
            raise _unsuited(key, f"it has {own} rows, and boxes has {rows}. Check axes")
    if grid and (cells := grid.rows(export.width, export.height)) != rows:
        raise _unsuited("grid", f"it makes {cells} rows, and boxes has {rows}")
    return layout


def _grid(contract: Contract) -> Grid | None:
    cells, box_format = contract.grid, contract.boxes.format
    if (cells is None) != (box_format in PLAIN_FORMATS):
        raise _unsuited("grid", f"{box_format} boxes {'take no' if cells else 'need a'} grid")
    if cells is None:
        units = ["pixels", "fractions"]
    elif box_format in ("distances", "bins"):
        units = ["strides", "pixels"]
    else:
        units = ["strides"]
    if contract.boxes.units not in (None, *units):
        raise _unsuited("boxes", f"the units of {box_format} are {' or '.join(units)}")
    if cells is None:
        return None
    per_cell = cells.per_cell * len(cells.strides) if len(cells.per_cell) == 1 else cells.per_cell
    if len(per_cell) != len(cells.strides):
        raise _unsuited("grid", "per_cell takes one number, or one for each stride")
    if cells.order == "in-columns" and len(set(per_cell)) > 1:
        raise _unsuited("grid", "in-columns needs the same per_cell at every stride")
    needed = 2 * sum(per_cell) if box_format in ("yolov5", "priors") else 0
    if len(cells.anchors) != needed:
        raise _unsuited("grid", f"anchors needs {needed} numbers, not {len(cells.anchors)}")
    anchors = tuple(zip(cells.anchors[::2], cells.anchors[1::2], strict=True))
    order = cells.order or ("by-cell" if box_format == "priors" else "by-anchor")
    return Grid(cells.strides, per_cell, order, cells.centre, anchors, cells.spacing)


def _variances(contract: Contract) -> Variances:
    match contract.boxes.variances, contract.boxes.format:
        case (), _:
            return USUAL_VARIANCES
        case (centre, size), "priors":
            return centre, centre, size, size
        case (x, y, width, height), "priors":
            return x, y, width, height
    raise _unsuited("boxes", "variances takes two numbers or four, and is for the format priors")


def _keypoints(given: Points, field: Field, layout: Layout) -> Keypoints:
    grid = layout.grid
    if grid is None:
        allowed = ["pixels", "fractions"]
    else:
        allowed = ["pixels", "strides", "anchors"] if grid.anchors else ["pixels", "strides"]
    if given.units not in (None, *allowed):
        raise _unsuited(
            "keypoints", f"with {layout.box_format} boxes, units is {' or '.join(allowed)}"
        )
    if given.centre is not None and grid is None:
        raise _unsuited("keypoints", "centre needs a grid")
    usual = _usual_keypoints(given, field, layout)
    return replace(
        usual, **given.model_dump(include={"units", "scale", "centre"}, exclude_none=True)
    )


def _usual_keypoints(given: Points, field: Field, layout: Layout) -> Keypoints:
    """The keypoints as they are usually measured with the boxes' format."""
    centre = layout.grid.centre if layout.grid else 0
    points = Keypoints(field, given.values, layout.units, 1, centre, given.activation)
    if layout.box_format == "yolov5":
        coding = YOLOV5_FACE_POINTS if given.units in (None, "anchors") else YOLOV7_POINTS
        return coding.applied_to(points)
    if layout.box_format == "yolox":
        return YUNET_POINTS.applied_to(points)
    if layout.box_format == "priors":
        return replace(points, units="anchors", scale=layout.variances[0])
    return points


def _field(key: str, given: Columns, export: Export, boxes: Field | None, folded: int) -> Field:
    """A section's columns. What it leaves out is taken from the boxes, or else from the rank."""
    names = given.output or (boxes.outputs if boxes else tuple(export.outputs))
    if not (given.output or boxes or len(names) == 1):
        raise _unsuited(key, f"name its output, of {outputs_text(export)}")
    levels = [_output(key, name, export) for name in names]
    axes = given.axes or _USUAL_AXES.get(levels[0].ndim, "")
    if boxes and not given.axes:
        without_columns = boxes.axes.replace("C", "")
        if levels[0].ndim == len(boxes.axes):
            axes = boxes.axes
        elif levels[0].ndim == len(without_columns):
            axes = without_columns
    for name, values in zip(names, levels, strict=True):
        if values.ndim != len(axes) or not axes:
            raise _unsuited(key, f"{name} is {shape_text(values)}, so axes cannot be {axes!r}")
    widths = {values.shape[axes.index("C")] if "C" in axes else 1 for values in levels}
    if len(widths) > 1 or min(widths) % folded:
        raise _unsuited(key, f"its outputs have {sorted(widths)} columns. Check axes and grid")
    width = widths.pop() // folded
    start, stop = given.columns[0], given.columns[1] or width
    if not start < stop <= width:
        raise _unsuited(key, f"with the axes {axes}, {names[0]} has columns 0-{width - 1}")
    return Field(names, axes, start, stop)


def _output(key: str, name: str, export: Export) -> Array:
    if name not in export.outputs:
        raise _unsuited(key, f"there is no output {quoted(name)}, only {outputs_text(export)}")
    return export.outputs[name]


def _check_widths(layout: Layout, others: dict[str, Field]) -> None:
    width = layout.boxes.width
    if layout.box_format == "bins":
        needed, is_right = "4 times its bins", width % 4 == 0 and width >= 8
    else:
        needed, is_right = "4", width == 4
    if not is_right:
        raise _unsuited("boxes", f"it has {width} columns, not {needed}. Set columns or axes")
    for key, field in others.items():
        may_be_wide = key == "keypoints" or (key == "scores" and not layout.class_ids)
        if field.width != 1 and not may_be_wide:
            raise _unsuited(key, f"it has {field.width} columns, not one. Set columns")
    if (points := layout.keypoints) and points.field.width % points.values:
        raise _unsuited("keypoints", f"{points.field.width} columns are no whole points")
    first, stop = layout.class_columns()
    if first >= stop:
        raise _unsuited("scores", "its one column cannot be the background")
    if layout.activation == "softmax" and layout.scores.width == 1:
        raise _unsuited("scores", "a softmax needs several columns")
    if layout.class_ids and (layout.grid or layout.background == "last"):
        raise _unsuited("class_ids", "it goes with neither a grid nor a last background")
    used = {"boxes": layout.boxes, **others}
    for key, field in used.items():
        for other_key, other in used.items():
            overlap = max(field.start, other.start) < min(field.stop, other.stop)
            if key > other_key and overlap and field.outputs == other.outputs:
                raise _unsuited(key, f"it shares columns with {other_key}. Set columns")


def _unsuited(key: str, problem: str) -> ModelError:
    return ModelError(f"the contract's {key} does not suit it: {problem}.")
