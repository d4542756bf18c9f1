"""Saying what is wrong with a stream's setting. pydantic's own words could quote a password."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic_core import ErrorDetails

from boxcar.core.errors import nearest
from boxcar.core.options import OPTION_NAMES
from boxcar.streams.passwords import shown

_WRONG_VALUE = {
    "id": "the id {} cannot stand in a URL. Use up to 64 letters, digits, '.', '_' and '-'.",
    "max_fps": "max_fps must be a number above 0, like 5 or 0.5, not {}. Leave it out for no cap.",
    "motion": "motion takes true, false, or settings such as {{refresh: 5}}, not {}.",
    "track": "track takes true, false, or settings such as {{patience: 5}}, not {}.",
    "collect": "collect takes rules such as {{unsure: true, classes: [dog]}}, not {}.",
    "zones": "zones takes names, each with its settings, like door: {{polygon: [...]}}; not {}.",
    "lines": "lines takes names, each with its settings, like gate: {{points: [...]}}; not {}.",
    "publish": "publish is frames or events, not {}.",
    "options": "options must be names with values, such as confidence: 0.5.",
}
_POINTS = "in fractions of the picture from 0 to 1"
_CLASSES, _ANCHOR = "class names, like [person, car]", "center or bottom"
_NAMED = {"zones": "zone", "lines": "line"}

PARTS = {
    "motion": {
        "refresh": "a number of seconds up to 3600, like 5",
        "threshold": "a share above 0 and up to 1, like 0.1",
        "area": "a share of the picture, under 1, like 0.001",
    },
    "track": {
        "patience": "a number of seconds up to 30, like 2",
        "confidence": "a score from 0 to 1, like 0.1",
    },
    "zones": {
        "polygon": f"3 to 64 corners {_POINTS}, like [[0, 0], [0.5, 0], [0.5, 1]]",
        "classes": _CLASSES,
        "dwell": "a number of seconds above 0, like 30",
        "anchor": _ANCHOR,
        "ignore": "true or false",
    },
    "lines": {
        "points": f"two points {_POINTS}, like [[0, 0.5], [1, 0.5]]",
        "classes": _CLASSES,
        "anchor": _ANCHOR,
    },
    "collect": {
        "unsure": "true, or the scores to keep from and to, like [0.2, 0.5]",
        "classes": _CLASSES,
        "random": "a share of the frames from 0 to 1, like 0.01",
        "every": "a number of seconds, 0.1 or more",
    },
}
"""What each part of a setting must be."""


def key_of(fault: ErrorDetails) -> str:
    """The setting, with the zone's or the line's name after a slash."""
    place = fault["loc"] or (fault["input"],)
    return "/".join(map(str, place[: 1 + (place[0] in _NAMED)]))


def part_named(key: str, *name: str) -> str:
    return f"the {_NAMED[key]} {shown(name[0])}" if name else key


def message_for(fault: ErrorDetails, keys: Sequence[str]) -> str:
    key, *rest = map(str, fault["loc"] or (fault["input"],))
    if key in OPTION_NAMES:
        return f"{key} belongs under options."
    if key not in keys:
        return (
            f"{shown(key)} is not a stream's setting. The nearest is {nearest(key, keys)}; "
            f"they are {', '.join(keys)}."
        )
    if key in PARTS and (rest or fault["type"] == "value_error"):
        names = [rest.pop(0)] if key in _NAMED and rest else []
        return _about_a_part(fault, key, part_named(key, *names), rest)
    if fault["type"] == "missing":
        return f"the stream has no {key}. Add one."
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    if key not in _WRONG_VALUE or fault["type"] in ("string_type", "string_too_short"):
        return f"{key} must be one line of text."
    return _WRONG_VALUE[key].format(shown(fault["input"]))


def _about_a_part(fault: ErrorDetails, key: str, whole: str, place: Sequence[str]) -> str:
    parts, given = PARTS[key], shown(fault["input"])
    if fault["type"] == "value_error":
        return f"{whole}: {fault['ctx']['error']}"
    if not place:
        return f"{whole} takes settings, like {{{next(iter(parts))}: [...]}}, not {given}."
    if (part := place[0]) not in parts:
        return f"{shown(part)} is not a setting of {whole}. They are {', '.join(parts)}."
    if fault["type"] == "missing" and len(place) == 1:
        return f"{whole} has no {part}. Give {parts[part]}."
    subject = f"{part} of {whole}" if key in _NAMED else f"{whole}'s {part}"
    return f"{subject} must be {parts[part]}, not {given}."
