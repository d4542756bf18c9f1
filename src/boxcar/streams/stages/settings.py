"""The stages' settings. Points are x and y in fractions of the picture, from its top left."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from boxcar.core.errors import UsageError, quoted
from boxcar.core.options import class_ids_of, truth
from boxcar.core.settings import NO_BOOLEAN, REQUIRED, Settings, setting
from boxcar.streams.stages.plane import Point, area_of, segments_cross

_MAX_SHAPES, _MAX_CORNERS, _MAX_NAME = 32, 64, 64
_MAX_VALUES = 1000
_UNSURE = (0.2, 0.5)


def _outline(corners: tuple[Point, ...]) -> tuple[Point, ...]:
    sides = list(zip(corners, (*corners[1:], corners[0]), strict=True))
    if any(segments_cross(*one, *other) for one, other in combinations(sides, 2)):
        raise UsageError("its sides cross. List the corners in order around it.")
    if area_of(corners) < 1e-9:
        raise UsageError("it has no area, as its corners lie on one line.")
    return corners


def _segment(ends: tuple[Point, Point]) -> tuple[Point, Point]:
    if ends[0] == ends[1]:
        raise UsageError("its two points are the same.")
    return ends


def _band(scores: tuple[float, float] | None) -> tuple[float, float] | None:
    if scores and scores[0] >= scores[1]:
        raise UsageError("give the lower score first, like [0.2, 0.5].")
    return scores


def _band_or_boolean(value: Any) -> Any:
    return (_UNSURE if value else None) if isinstance(value, bool) else value


def _class_names(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    return [each if isinstance(each, dict | list) else str(each) for each in names]


def _boolean(value: Any, info: ValidationInfo) -> bool:
    return truth(str(info.field_name), value)


def _anchor(value: Any) -> str:
    return str(value).strip().lower().replace("centre", "center")


def _wanted_values(where: Any) -> Any:
    """A bare value stands for a list of one."""
    if not isinstance(where, dict):
        return where
    return {key: _class_names(values) for key, values in where.items() if values is not None}


def _named(shapes: Any) -> Any:
    if not isinstance(shapes, dict):
        return shapes
    if len(shapes) > _MAX_SHAPES:
        raise UsageError(f"a stream takes at most {_MAX_SHAPES} zones, and as many lines.")
    for name in shapes:
        if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME):
            raise UsageError(f"the name {quoted(name)} is not 1 to {_MAX_NAME} characters.")
    return shapes


def _distinct_ids(shapes: dict[str, Any]) -> dict[str, Any]:
    for (one, first), (other, second) in combinations(shapes.items(), 2):
        if first.id and first.id == second.id:
            raise UsageError(f"{quoted(one)} and {quoted(other)} have one id. Leave one's out.")
    return shapes


_Fraction = Annotated[float, Field(ge=0, le=1), NO_BOOLEAN]
_Seconds = Annotated[float, Field(gt=0, le=30 * 86_400), NO_BOOLEAN]
_Point = tuple[_Fraction, _Fraction]
_Classes = Annotated[tuple[str, ...], BeforeValidator(_class_names)]
_Id = Annotated[str, Field(min_length=1, max_length=2 * _MAX_NAME, coerce_numbers_to_str=True)]
_Value = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
_Where = Annotated[
    dict[str, Annotated[tuple[_Value, ...], Field(min_length=1, max_length=_MAX_VALUES)]],
    BeforeValidator(_wanted_values),
]
Boolean = Annotated[bool, BeforeValidator(_boolean)]
Anchor = Annotated[Literal["center", "bottom"], BeforeValidator(_anchor)]
_IN_FRACTIONS = "in fractions of the picture from 0 to 1"
_CLASSES = "class names, like [person, car]"


class StreamPart(Settings):
    """A group of settings within a stream."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Drops a null under an unknown key too, because stored overlays hold such keys."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class Tracking(StreamPart):
    """How objects are followed from frame to frame."""

    patience: Annotated[float, Field(ge=0, le=30), NO_BOOLEAN] = setting(
        "How long an object keeps its track with no score above the threshold.",
        default=2.0,
        expects="a number of seconds up to 30, like 2",
    )
    confidence: _Fraction = setting(
        "The lowest score that a track follows meanwhile.",
        default=0.1,
        expects="a score from 0 to 1, like 0.1",
    )


class _Counter(StreamPart):
    """The settings that zones and lines share."""

    classes: _Classes = setting("The classes that count.", default=(), expects=_CLASSES)
    anchor: Anchor = setting(
        "The point of a box that counts.", default="center", expects="center or bottom"
    )
    where: _Where = setting(
        "Only objects with one of these values, for each attribute, count.",
        default={},
        expects=f"attributes, each with up to {_MAX_VALUES} values, like {{helmet: [none]}}",
    )
    id: _Id | None = setting(
        "What its history is stored under, which outlasts a change of name.",
        expects="a short text, such as the name that it had first",
    )


class Zone(_Counter):
    """A polygon whose visitors are counted."""

    polygon: Annotated[
        tuple[_Point, ...],
        Field(min_length=3, max_length=_MAX_CORNERS),
        AfterValidator(_outline),
    ] = setting(
        "Its outline.",
        default=REQUIRED,
        expects=f"3 to {_MAX_CORNERS} corners {_IN_FRACTIONS}, like [[0, 0], [0.5, 0], [0.5, 1]]",
    )
    dwell: _Seconds | None = setting(
        "A stay this long is reported.", expects="a number of seconds above 0, like 30"
    )
    ignore: Boolean = setting("Drop the objects in it, and count none.", default=False)

    @model_validator(mode="after")
    def _check_ignore(self) -> Zone:
        if self.ignore and self.where:
            raise UsageError("objects are ignored before they have attributes. Leave where out.")
        if self.ignore and self.dwell:
            raise UsageError("nothing dwells in a zone that is ignored. Leave one of the two out.")
        return self


class Line(_Counter):
    """A line whose crossings are counted."""

    points: Annotated[tuple[_Point, _Point], AfterValidator(_segment)] = setting(
        "Its ends.",
        default=REQUIRED,
        expects=f"two points {_IN_FRACTIONS}, like [[0, 0.5], [1, 0.5]]",
    )

    def directions_in(self, size: tuple[int, int]) -> tuple[str, str]:
        """The names of the two directions across the line, as seen in a picture of this size."""
        (x1, y1), (x2, y2) = self.points
        is_flat = abs(x2 - x1) * size[0] >= abs(y2 - y1) * size[1]
        return ("up", "down") if is_flat else ("left", "right")


class Collecting(StreamPart):
    """Which frames are kept to train on."""

    unsure: Annotated[
        tuple[_Fraction, _Fraction] | None,
        BeforeValidator(_band_or_boolean),
        AfterValidator(_band),
    ] = setting(
        "Keep a frame with a score between these two.",
        expects="true, or the scores to keep from and to, like [0.2, 0.5]",
    )
    classes: _Classes = setting("Keep a frame with one of these.", default=(), expects=_CLASSES)
    random: _Fraction = setting(
        "The share of frames to keep, whatever they show.",
        default=0,
        expects="a share of the frames from 0 to 1, like 0.01",
    )
    every: Annotated[float, Field(ge=0.1, le=30 * 86_400), NO_BOOLEAN] = setting(
        "The shortest time between two frames that are kept.",
        default=10.0,
        expects="a number of seconds, 0.1 or more",
    )

    @model_validator(mode="after")
    def _check_has_a_rule(self) -> Collecting:
        if not (self.unsure or self.classes or self.random):
            raise UsageError("it has no rule. Add unsure, classes or random.")
        return self


Zones = Annotated[dict[str, Zone], BeforeValidator(_named), AfterValidator(_distinct_ids)]
Lines = Annotated[dict[str, Line], BeforeValidator(_named), AfterValidator(_distinct_ids)]


def labels_of(classes: Sequence[str], labels: Sequence[str]) -> frozenset[str]:
    """The detector's own spelling of these names or ids. Raises `RequestError` for another."""
    if not labels:  # a user's own model lists none
        return frozenset(classes)
    return frozenset(labels[class_id] for class_id in class_ids_of(classes, labels))
