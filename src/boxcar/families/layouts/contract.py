"""A user's description of an export's outputs, and the layout that it stands for."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic import Field as Limited

from boxcar.core.errors import ModelError, nearest, quoted
from boxcar.core.geometry import ResizeMode
from boxcar.families.export import Export, outputs_text, shape_text
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.layout import (
    PLAIN_FORMATS,
    Activation,
    AnchorOrder,
    Background,
    BoxFormat,
    Field,
    Grid,
    Layout,
    Units,
)

FORMAT_VERSION = 1
_USUAL_AXES = {1: "N", 2: "NC", 3: "BNC", 4: "BCHW", 5: "BAHWC"}


def _numbers(value: Any) -> Any:
    return re.findall(r"[^\s,;\[\]()'\"]+", str(value))


def _span(value: Any) -> tuple[int, int | None]:
    """The first column and the one after the last."""
    if match := re.fullmatch(r"\s*([0-9]+)\s*(?:(-|\u2013|\.\.|to)\s*([0-9]+)?)?\s*", str(value)):
        last = match[3] if match[2] else match[1]
        if last is None or int(last) >= int(match[1]):
            return int(match[1]), None if last is None else int(last) + 1
    listed = [int(word) if word.isdecimal() else -1 for word in _numbers(value)]
    if listed and listed[0] >= 0 and listed == list(range(listed[0], listed[0] + len(listed))):
        return listed[0], listed[-1] + 1
    raise ValueError("give a column like 4, the first and the last like 0-3, or the rest like 5-")


def _axes(value: Any) -> str:
    axes = re.sub(r"[^A-Z]", "", str(value).upper())
    if not axes.strip("BC") or axes.count("B") > 1 or axes.count("C") > 1:
        raise ValueError("give a letter an axis, like BNC: B for the batch and C for the columns")
    return axes


_WORD = BeforeValidator(lambda value: str(value).strip().lower().replace("_", "-"))
_NUMBERS = BeforeValidator(_numbers)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"it takes keys such as {next(iter(cls.model_fields))}, one a line")
        keys = {re.sub(r"[\s-]", "_", key.strip().lower()): value for key, value in given.items()}
        if len(keys) < len(given):
            raise ValueError("it has a key twice")
        for key in keys.keys() - cls.model_fields.keys():
            known = nearest(key, cls.model_fields)
            raise ValueError(f"the key {quoted(key)} is not known; the nearest is {known}")
        return {key: value for key, value in keys.items() if value not in (None, "")}


class Columns(_Section):
    output: Annotated[
        tuple[str, ...], BeforeValidator(lambda v: map(str, v if isinstance(v, list) else [v]))
    ] = ()
    axes: Annotated[str, BeforeValidator(_axes)] | None = None
    columns: Annotated[tuple[int, int | None], BeforeValidator(_span)] = (0, None)


class Boxes(Columns):
    format: Annotated[BoxFormat, _WORD]
    units: Annotated[Units, _WORD] | None = None
    activation: Annotated[Literal["none", "sigmoid"], _WORD] = "none"


class Scores(Columns):
    activation: Annotated[Activation, _WORD] = "none"
    background: Annotated[Background, _WORD] = "none"


class Keypoints(Columns):
    values: Annotated[int, Limited(ge=2, le=3)]


class Cells(_Section):
    strides: Annotated[
        tuple[Annotated[int, Limited(ge=1, le=4096)], ...], _NUMBERS, Limited(min_length=1)
    ]
    per_cell: Annotated[int, Limited(ge=1, le=64)] = 1
    order: Annotated[AnchorOrder, _WORD] = "by-anchor"
    centre: Annotated[float, Limited(ge=0, le=1)] = 0.5
    anchors: Annotated[tuple[Annotated[float, Limited(gt=0)], ...], _NUMBERS] = ()


class Input(_Section):
    """The flags of the same names check the first three."""

    size: Any = None
    mean: Any = None
    std: Any = None
    resize: Annotated[ResizeMode, _WORD] | None = None
    channel_order: Annotated[Literal["rgb", "bgr"], _WORD] | None = None
    padding: Annotated[int, Limited(ge=0, le=255)] | None = None


class Contract(_Section):
    boxes: Boxes
    scores: Scores
    objectness: Columns | None = None
    class_ids: Columns | None = None
    keypoints: Keypoints | None = None
    image_index: Columns | None = None
    count: str | None = None
    grid: Cells | None = None
    nms: bool | None = None
    input: Input = Input()
    format_version: int = FORMAT_VERSION

    def layout(self, export: Export) -> Layout:
        """Raises `ModelError` where the contract does not suit the export's shapes."""
        grid = self._grid()
        folded = grid.folded if grid else 1
        boxes = _field("boxes", self.boxes, export, None, folded)
        others = {
            key: _field(key, section, export, boxes, folded)
            for key in ("scores", "objectness", "class_ids", "keypoints", "image_index")
            if (section := getattr(self, key))
        }
        if self.count and _output("count", self.count, export).size != 1:
            raise _unsuited("count", f"{self.count} is not one number for an image")
        layout = Layout(
            boxes=boxes,
            scores=others["scores"],
            box_format=self.boxes.format,
            units=self.boxes.units or ("strides" if grid else "pixels"),
            box_activation=self.boxes.activation,
            activation=self.scores.activation,
            background=self.scores.background,
            objectness=others.get("objectness"),
            class_ids=others.get("class_ids"),
            keypoints=others.get("keypoints"),
            keypoint_values=self.keypoints.values if self.keypoints else 2,
            image_index=others.get("image_index"),
            count=self.count,
            grid=grid,
            nms=not self.class_ids if self.nms is None else self.nms,
        )
        _check_widths(layout, others)
        rows = len(table(export.outputs, boxes, folded))
        for key, field in others.items():
            if (own := len(table(export.outputs, field, folded))) != rows:
                raise _unsuited(key, f"it has {own} rows, and boxes has {rows}. Check axes")
        if grid and (cells := grid.rows(export.width, export.height)) != rows:
            raise _unsuited("grid", f"it makes {cells} rows, and boxes has {rows}")
        return layout

    def _grid(self) -> Grid | None:
        cells, box_format = self.grid, self.boxes.format
        if (cells is None) != (box_format in PLAIN_FORMATS):
            raise _unsuited("grid", f"{box_format} boxes {'take no' if cells else 'need a'} grid")
        units = ["strides", "pixels"][: 1 + (box_format in ("distances", "bins"))]
        if self.boxes.units not in (None, *(units := units if cells else ["pixels", "fractions"])):
            raise _unsuited("boxes", f"the units of {box_format} are {' or '.join(units)}")
        if cells is None:
            return None
        needed = 2 * cells.per_cell * len(cells.strides) if box_format == "yolov5" else 0
        if len(cells.anchors) != needed:
            raise _unsuited("grid", f"anchors needs {needed} numbers, not {len(cells.anchors)}")
        anchors = tuple(zip(cells.anchors[::2], cells.anchors[1::2], strict=True))
        return Grid(cells.strides, cells.per_cell, cells.order, cells.centre, anchors)


def _field(key: str, given: Columns, export: Export, boxes: Field | None, folded: int) -> Field:
    """What is left out is as for the boxes, or else as the rank suggests."""
    names = given.output or (boxes.outputs if boxes else tuple(export.outputs))
    if not (given.output or boxes or len(names) == 1):
        raise _unsuited(key, f"name its output, of {outputs_text(export)}")
    levels = [_output(key, name, export) for name in names]
    axes = given.axes or _USUAL_AXES.get(levels[0].ndim, "")
    if boxes and not given.axes:
        without_columns = boxes.axes.replace("C", "")
        axes = {len(each): each for each in (boxes.axes, without_columns)}.get(len(axes), axes)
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


def _output(key: str, name: str, export: Export) -> Any:
    if name not in export.outputs:
        raise _unsuited(key, f"there is no output {quoted(name)}, only {outputs_text(export)}")
    return export.outputs[name]


def _check_widths(layout: Layout, others: dict[str, Field]) -> None:
    width = layout.boxes.width
    if (width % 4 or width < 8) if layout.box_format == "bins" else width != 4:
        needed = "4 times its bins" if layout.box_format == "bins" else "4"
        raise _unsuited("boxes", f"it has {width} columns, not {needed}. Set columns or axes")
    for key, field in others.items():
        if field.width != 1 and key != "keypoints" and (key != "scores" or layout.class_ids):
            raise _unsuited(key, f"it has {field.width} columns, not one. Set columns")
    if layout.keypoints and layout.keypoints.width % layout.keypoint_values:
        raise _unsuited("keypoints", f"{layout.keypoints.width} columns are no whole points")
    if layout.keypoints and layout.box_format in ("yolov5", "yolox"):
        raise _unsuited("keypoints", f"they do not go with {layout.box_format} boxes")
    first, stop = layout.class_columns()
    if first >= stop:
        raise _unsuited("scores", "its one column cannot be the background")
    if layout.activation == "softmax" and (layout.objectness or layout.scores.width == 1):
        raise _unsuited("scores", "a softmax needs several columns, and no objectness")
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
