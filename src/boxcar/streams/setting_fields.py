"""Declaring a stream's settings, and saying what is wrong with one.

pydantic's own messages are not used, because they could quote a password.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, field, fields
from typing import Any

from pydantic import BeforeValidator, ConfigDict
from pydantic_core import ErrorDetails

from boxcar.core.errors import nearest
from boxcar.core.options import OPTION_NAMES
from boxcar.streams.passwords import shown

NO_OTHER_KEYS = ConfigDict(extra="forbid")
FROM_TEXT = BeforeValidator(str)  # for numbers, or `true` would count as 1
_NAMED = {"zones": "zone", "lines": "line"}


def takes(what: str, default: Any = MISSING, parts: Any = None, reopens: bool = False) -> Any:
    """Declares a setting. `what` describes its values, in errors and in the schema.

    `parts` is the class of the settings within it. With `reopens`, a change opens the source again.
    """
    metadata = {"description": what, "parts": parts, "reopens": reopens}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def declared(settings: Any) -> dict[str, Mapping[str, Any]]:
    """What `takes` was told, for each setting of this class."""
    return {each.name: each.metadata for each in fields(settings)}


def key_of(fault: ErrorDetails) -> str:
    """The setting at fault, with the zone's or the line's name after a slash."""
    place = fault["loc"] or (fault["input"],)
    return "/".join(map(str, place[: 1 + (place[0] in _NAMED)]))


def part_named(key: str, *name: str) -> str:
    return f"the {_NAMED[key]} {shown(name[0])}" if name else key


def message_for(fault: ErrorDetails, settings: Any) -> str:
    known = declared(settings)
    key, *rest = map(str, fault["loc"] or (fault["input"],))
    if key in OPTION_NAMES:
        return f"{key} belongs under options."
    if key not in known:
        return (
            f"{shown(key)} is not a stream's setting. The nearest is {nearest(key, known)}; "
            f"they are {', '.join(known)}."
        )
    if (parts := known[key]["parts"]) and (rest or fault["type"] == "value_error"):
        names = [rest.pop(0)] if key in _NAMED and rest else []
        return _about_a_part(fault, declared(parts), key, part_named(key, *names), rest)
    if fault["type"] == "missing":
        return f"the stream has no {key}. Add one."
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    return f"{key} takes {known[key]['description']}, not {shown(fault['input'])}."


def _about_a_part(
    fault: ErrorDetails,
    parts: Mapping[str, Mapping[str, Any]],
    key: str,
    whole: str,
    place: Sequence[str],
) -> str:
    given = shown(fault["input"])
    if fault["type"] == "value_error":
        return f"{whole}: {fault['ctx']['error']}"
    if not place:
        return f"{whole} takes settings, like {{{next(iter(parts))}: [...]}}, not {given}."
    if (part := place[0]) not in parts:
        return f"{shown(part)} is not a setting of {whole}. They are {', '.join(parts)}."
    if fault["type"] == "missing" and len(place) == 1:
        return f"{whole} has no {part}. Give {parts[part]['description']}."
    subject = f"{part} of {whole}" if key in _NAMED else f"{whole}'s {part}"
    return f"{subject} must be {parts[part]['description']}, not {given}."
