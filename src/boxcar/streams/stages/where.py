"""Choosing objects by their attributes. Zones, lines and the history share these rules."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from boxcar.core.errors import RequestError, nearest, quoted
from boxcar.core.options import folded
from boxcar.core.second_stage import LABEL_SEPARATOR, SecondStage

NONE = "none"
"""Stands for an empty value, as of a helmet that is not found."""
_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")

Where = Mapping[str, Collection[str]]
"""The values that are wanted, by the attribute's key."""


def comparable(text: str) -> str:
    """Drops case, spaces, dashes and underscores, so that `ab-123 cd` equals `AB123CD`."""
    return folded(text.translate(_DASHES))


def values_in(text: str) -> set[str]:
    """Returns the terms that match a value: the whole of it, and each of its classes."""
    return set(map(comparable, (text, *text.split(LABEL_SEPARATOR)))) if text else {NONE}


def matches(where: Where, texts: Mapping[str, str]) -> bool:
    """Whether each key has one of its wanted values. A key that `texts` lacks has none of them."""
    known = {comparable(key): text for key, text in texts.items()}
    return all(
        comparable(key) in known
        and not values_in(known[comparable(key)]).isdisjoint(map(comparable, wanted))
        for key, wanted in where.items()
    )


def check_where(where: Where, stages: Sequence[SecondStage]) -> None:
    """Raises `RequestError` for a key or a class that this pipeline never gives."""
    known = {comparable(each.key): each for each in stages if each.gives != "vector"}
    for key, wanted in where.items():
        if (stage := known.get(comparable(key))) is None:
            keys = ", ".join(each.key for each in known.values())
            fix = f"Its classes and texts are under: {keys}." if keys else "Serve a pipeline."
            raise RequestError(f"where names {quoted(key)}, which the model does not give. {fix}")
        if not (stage.labels or stage.values):  # a reader may give any text
            continue
        classes = [*stage.labels, *stage.values, NONE]
        for value in wanted:
            if comparable(value) not in map(comparable, classes):
                raise RequestError(
                    f"{stage.key} is never {quoted(value)}. The nearest is "
                    f"{nearest(value, classes)}."
                )
