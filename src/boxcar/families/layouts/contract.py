"""The schema of a contract, which is a user's description of an export's outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator
from pydantic import Field as Limited

from boxcar.core.errors import SettingError, quoted
from boxcar.core.geometry import ResizeMode
from boxcar.core.settings import Settings
from boxcar.core.yaml_file import plain_key
from boxcar.families.layouts.layout import (
    Activation,
    AnchorOrder,
    Background,
    BoxFormat,
    Combination,
    KeypointUnits,
    Spacing,
    Units,
)

FORMAT_VERSION = 1


def _numbers(value: Any) -> Any:
    """Splits a list or a text into words, whatever brackets and separators it has."""
    return re.findall(r"[^\s,;\[\]()'\"]+", str(value))


def _span(value: Any) -> tuple[int, int | None]:
    """Parses columns such as 0-3 into the first and the one after the last."""
    if match := re.fullmatch(r"\s*([0-9]+)\s*(?:(-|\u2013|\.\.|to)\s*([0-9]+)?)?\s*", str(value)):
        first, dash, last = match.groups()
        if dash and not last:
            return int(first), None
        if int(last or first) >= int(first):
            return int(first), int(last or first) + 1
    listed = [int(word) if word.isdecimal() else -1 for word in _numbers(value)]
    if listed and listed[0] >= 0 and listed == list(range(listed[0], listed[0] + len(listed))):
        return listed[0], listed[-1] + 1
    raise ValueError("give a column like 4, the first and the last like 0-3, or the rest like 5-.")


def _axes(value: Any) -> str:
    axes = re.sub(r"[^A-Z]", "", str(value).upper())
    if not axes.strip("BC") or axes.count("B") > 1 or axes.count("C") > 1:
        raise ValueError("give a letter an axis, like BNC: B for the batch and C for the columns.")
    return axes


_WORD = BeforeValidator(lambda value: str(value).strip().lower().replace("_", "-"))
_NUMBERS = BeforeValidator(_numbers)
_Positive = Annotated[float, Limited(gt=0)]


class _Section(Settings):
    """A part of a contract. Its keys may be typed in any case, and an empty one is left out."""

    @model_validator(mode="before")
    @classmethod
    def _with_plain_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        plain: dict[str, Any] = {}
        for typed, value in given.items():
            if plain_key(typed) in plain:
                raise SettingError(f"{quoted(typed)} is given twice. Leave one out.", typed)
            plain[plain_key(typed)] = None if value == "" else value
        return plain

    @classmethod
    def name_of(cls, keys: Sequence[str]) -> str:
        return ".".join(keys) or "the contract"


class Columns(_Section):
    """Where some columns stand: their outputs, the order of those outputs' axes, and a range."""

    output: Annotated[
        tuple[str, ...], BeforeValidator(lambda v: map(str, v if isinstance(v, list) else [v]))
    ] = ()
    axes: Annotated[str, BeforeValidator(_axes)] | None = None
    columns: Annotated[tuple[int, int | None], BeforeValidator(_span)] = (0, None)


class Boxes(Columns):
    """The section `boxes`."""

    format: Annotated[BoxFormat, _WORD]
    units: Annotated[Units, _WORD] | None = None
    activation: Annotated[Literal["none", "sigmoid"], _WORD] = "none"
    variances: Annotated[tuple[_Positive, ...], _NUMBERS] = ()


class Scores(Columns):
    """The section `scores`."""

    activation: Annotated[Activation, _WORD] = "none"
    background: Annotated[Background, _WORD] = "none"


class Objectness(Columns):
    """The section `objectness`."""

    combination: Annotated[Combination, _WORD] = "product"


class Points(Columns):
    """The section `keypoints`."""

    values: Annotated[int, Limited(ge=2, le=3)]
    units: Annotated[KeypointUnits, _WORD] | None = None
    scale: _Positive | None = None
    centre: Annotated[float, Limited(ge=-1, le=1)] | None = None
    activation: Annotated[Literal["none", "sigmoid"], _WORD] = "none"


class Cells(_Section):
    """The section `grid`."""

    strides: Annotated[
        tuple[Annotated[int, Limited(ge=1, le=4096)], ...], _NUMBERS, Limited(min_length=1)
    ]
    per_cell: Annotated[tuple[Annotated[int, Limited(ge=1, le=64)], ...], _NUMBERS] = (1,)
    order: Annotated[AnchorOrder, _WORD] | None = None
    centre: Annotated[float, Limited(ge=0, le=1)] = 0.5
    anchors: Annotated[tuple[_Positive, ...], _NUMBERS] = ()
    spacing: Annotated[Spacing, _WORD] = "strides"


class Input(_Section):
    """How to feed the export. `BuildSettings` checks `size`, `mean` and `std`."""

    size: Any = None
    mean: Any = None
    std: Any = None
    resize: Annotated[ResizeMode, _WORD] | None = None
    channel_order: Annotated[Literal["rgb", "bgr"], _WORD] | None = None
    padding: Annotated[int, Limited(ge=0, le=255)] | None = None

    def as_settings(self) -> dict[str, Any]:
        """Those of its keys that are also settings of a build."""
        return self.model_dump(exclude={"padding"}, exclude_none=True)


class Contract(_Section):
    """A contract file, with each key checked by itself. docs/contracts.md explains the keys.

    `read_contract` makes one. `Contracted` then checks it against the export's outputs, fills in
    what it leaves out, and turns it into a `Layout`.
    """

    boxes: Boxes
    scores: Scores
    objectness: Objectness | None = None
    class_ids: Columns | None = None
    keypoints: Points | None = None
    image_index: Columns | None = None
    count: str | None = None
    grid: Cells | None = None
    nms: bool | None = None
    input: Input = Input()
    format_version: int = FORMAT_VERSION
