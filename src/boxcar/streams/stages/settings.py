"""The stages' settings. Points are x and y in fractions of the picture, from its top left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Literal, Protocol

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, with_config

from boxcar.core.errors import UsageError, quoted
from boxcar.core.options import OptionReader, Options, as_parameters, truth
from boxcar.streams.stages.plane import Point, area_of, segments_cross

_MOST_SHAPES, _MOST_CORNERS, _LONGEST_NAME = 32, 64, 64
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


def _band_or_truth(value: Any) -> Any:
    return (_UNSURE if value else None) if isinstance(value, bool) else value


def _class_names(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    return [each if isinstance(each, dict | list) else str(each) for each in names]


def _anchor(value: Any) -> str:
    return str(value).strip().lower().replace("centre", "center")


def _named(shapes: Any) -> Any:
    if not isinstance(shapes, dict):
        return shapes
    if len(shapes) > _MOST_SHAPES:
        raise UsageError(f"a stream takes at most {_MOST_SHAPES} zones, and as many lines.")
    for name in shapes:
        if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise UsageError(f"the name {quoted(name)} is not 1 to {_LONGEST_NAME} characters.")
    return {name: without_nulls(shape) for name, shape in shapes.items()}


def without_nulls(settings: Any) -> Any:
    """A setting that is left empty has its default."""
    if not isinstance(settings, dict):
        return settings
    return {key: value for key, value in settings.items() if value is not None}


_Number = BeforeValidator(str)  # read from its text, or `true` would count as 1
_Fraction = Annotated[float, Field(ge=0, le=1), _Number]
_Seconds = Annotated[float, Field(gt=0, le=30 * 86_400), _Number]
_Point = tuple[_Fraction, _Fraction]
_Classes = Annotated[tuple[str, ...], BeforeValidator(_class_names)]
Anchor = Annotated[Literal["center", "bottom"], BeforeValidator(_anchor)]
_STRICT = ConfigDict(extra="forbid")


@with_config(_STRICT)
@dataclass(frozen=True)
class Tracking:
    patience: Annotated[float, Field(ge=0, le=30), _Number] = 2.0
    """Seconds for which an object keeps its track with no score above the threshold."""
    confidence: _Fraction = 0.1
    """The lowest score that a track follows meanwhile."""


@with_config(_STRICT)
@dataclass(frozen=True)
class Zone:
    polygon: Annotated[
        tuple[_Point, ...],
        Field(min_length=3, max_length=_MOST_CORNERS),
        AfterValidator(_outline),
    ]
    classes: _Classes = ()
    dwell: _Seconds | None = None
    anchor: Anchor = "center"
    ignore: Annotated[bool, BeforeValidator(lambda value: truth("ignore", value))] = False

    def __post_init__(self) -> None:
        if self.ignore and self.dwell:
            raise UsageError("nothing dwells in a zone that is ignored. Leave one of the two out.")


@with_config(_STRICT)
@dataclass(frozen=True)
class Line:
    points: Annotated[tuple[_Point, _Point], AfterValidator(_segment)]
    classes: _Classes = ()
    anchor: Anchor = "center"

    @property
    def directions(self) -> tuple[str, str]:
        """Across it, as seen in the picture."""
        (x1, y1), (x2, y2) = self.points
        return ("up", "down") if abs(x2 - x1) >= abs(y2 - y1) else ("left", "right")


@with_config(_STRICT)
@dataclass(frozen=True)
class Collecting:
    unsure: Annotated[
        tuple[_Fraction, _Fraction] | None,
        BeforeValidator(_band_or_truth),
        AfterValidator(_band),
    ] = None
    """Keeps a frame with a score between these two."""
    classes: _Classes = ()
    random: _Fraction = 0
    """The share of frames to keep, whatever they show."""
    every: Annotated[float, Field(ge=0.1, le=30 * 86_400), _Number] = 10.0
    """The least seconds between two frames that are kept."""

    def __post_init__(self) -> None:
        if not (self.unsure or self.classes or self.random):
            raise UsageError("it has no rule. Add unsure, classes or random.")


Zones = Annotated[dict[str, Zone], BeforeValidator(_named)]
Lines = Annotated[dict[str, Line], BeforeValidator(_named)]


class StageSettings(Protocol):
    @property
    def track(self) -> Tracking | None: ...
    @property
    def zones(self) -> dict[str, Zone]: ...
    @property
    def lines(self) -> dict[str, Line]: ...
    @property
    def collect(self) -> Collecting | None: ...


def labels_of(classes: Sequence[str], labels: Sequence[str]) -> frozenset[str]:
    """The detector's own spelling of these names or ids. Raises `RequestError` for another."""
    options = OptionReader(labels).read(as_parameters({"classes": classes}), Options())
    return frozenset(labels[class_id] for class_id in options.classes)
