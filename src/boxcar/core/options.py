"""The request parameters, read as people type them."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from boxcar.core.contract import OPTION_HEADER_PREFIX
from boxcar.core.errors import RequestError, nearest, quoted
from boxcar.core.geometry import Region
from boxcar.core.phrases import Phrases, json_names, phrases_in

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_MAX_TEXT = 100_000
_LIST_SYNTAX = re.compile(r""",|^\s*[\['"]""")  # a name with this would be split, or unwrapped


@dataclass(frozen=True)
class Options:
    """The options of one request. The fields are its parameters, with classes given by id."""

    confidence: float = 0.25
    iou: float = 0.7
    max_detections: int = 10_000
    classes: tuple[int, ...] = ()
    """Ids to keep; none means all."""
    class_confidence: tuple[tuple[int, float], ...] = ()
    agnostic_nms: bool = False
    masks: bool = True
    region: Region = ()
    min_size: float = 0

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Options:
        """Reads options from JSON, which has lists in place of tuples."""
        tuples = {
            "classes": tuple(stored["classes"]),
            "class_confidence": tuple(map(tuple, stored["class_confidence"])),
            "region": tuple(stored.get("region", ())),
        }
        return cls(**{**stored, **tuples})

    @property
    def lowest_confidence(self) -> float:
        return min([self.confidence, *(value for _, value in self.class_confidence)])

    @property
    def lowest_mask_confidence(self) -> float:
        return self.lowest_confidence if self.masks else math.inf

    def renumbered(self, labels: Sequence[str], phrases: Sequence[str]) -> Options:
        """The options for other phrases. One that is among the `labels` keeps its threshold."""
        by_name = {folded(labels[class_id]): at for class_id, at in self.class_confidence}
        names = enumerate(map(folded, phrases)) if by_name else ()
        return replace(
            self, class_confidence=tuple((i, by_name[n]) for i, n in names if n in by_name)
        )


OPTION_NAMES = tuple(field.name for field in fields(Options))


class OptionReader:
    """Turns parameters into `Options` for one detector's classes."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._ids: dict[str, list[int]] = {}
        for class_id, label in enumerate(labels):
            self._ids.setdefault(folded(label), []).append(class_id)
        self._max_parts = 1 + max((label.count(",") for label in labels), default=0)

    def read(self, parameters: Mapping[str, object], defaults: Options) -> Options:
        """With text prompts, the ids are places in the request's own list of phrases."""
        given, reader = _by_option(parameters), self
        if isinstance(self._labels, Phrases):
            phrases = labels_in_effect(self._labels, given)
            if not phrases and given.get("class_confidence"):
                raise RequestError("class_confidence names some of the phrases. Give classes too.")
            given.pop("classes", None)
            reader, defaults = OptionReader(phrases), defaults.renumbered(self._labels, phrases)
        changes: dict[str, Any] = {name: reader._value(name, each) for name, each in given.items()}
        return replace(defaults, **changes)

    def _value(self, name: str, value: object) -> object:
        if name == "classes":
            return self._classes(value)
        if name == "class_confidence":
            return self._class_confidence(value)
        if name == "max_detections":
            return _count(name, value)
        if name == "region":
            return _region(value)
        if name == "min_size":
            return _pixels(name, value)
        if name in ("agnostic_nms", "masks"):
            return truth(name, value)
        return _fraction(name, value)

    def _classes(self, value: object) -> tuple[int, ...]:
        parts = ",".join(json_names(str(value)) or [self._unbracketed(str(value))]).split(",")
        ids: set[int] = set()
        start = 0
        while start < len(parts):
            # A name may hold commas itself, so the longest run of parts that is a name wins.
            end = min(len(parts), start + self._max_parts)
            while end > start + 1 and folded(",".join(parts[start:end])) not in self._ids:
                end -= 1
            name = ",".join(parts[start:end])
            if name.strip():
                ids.update(self._class_ids("classes", name))
            start = end
        return tuple(sorted(ids))

    def _class_confidence(self, value: object) -> tuple[tuple[int, float], ...]:
        thresholds: dict[int, float] = {}
        pending: list[str] = []
        for part in str(value).split(","):
            name, equals, number = part.rpartition("=")
            if not equals:
                if part.strip():
                    pending.append(part)
                continue
            name, pending = ",".join([*pending, name]), []
            threshold = _fraction(f"class_confidence for {quoted(name.strip())}", number)
            for class_id in self._class_ids("class_confidence", name):
                if thresholds.setdefault(class_id, threshold) != threshold:
                    raise RequestError(
                        f"class_confidence gives {quoted(name.strip())} two values. Leave one out."
                    )
        if pending:
            raise RequestError(
                f"class_confidence takes pairs such as person=0.5,car=0.3, not {quoted(value)}."
            )
        return tuple(sorted(thresholds.items()))

    def _unbracketed(self, text: str) -> str:
        """Removes a list's brackets. Triton refuses lists, so people send a list's printed form."""
        text = text.strip()
        is_list = text[:1] == "[" and text[-1:] == "]" and folded(text) not in self._ids
        return text[1:-1] if is_list else text

    def _class_ids(self, option: str, name: str) -> list[int]:
        if not self._labels:  # a user's own model lists none, and judges the names itself
            return []
        key = folded(name)
        if key not in self._ids:
            key = folded(name.strip().strip("'\""))
        if key in self._ids:
            matches = self._ids[key]
            return [i for i in matches if self._labels[i] == name.strip()] or matches
        if re.fullmatch(r"\d{1,9}", key, re.ASCII) and "-" not in name:
            if int(key) < len(self._labels):
                return [int(key)]
            raise RequestError(
                f"{option} has the id {key}, but this detector's ids run from 0 to "
                f"{len(self._labels) - 1}."
            )
        closest = self._labels[self._ids[nearest(key, self._ids)][0]]
        raise RequestError(
            f"{option} has the unknown class {quoted(name.strip())}. "
            f"The nearest class is {quoted(closest)}."
        )


def folded(name: str) -> str:
    """A name without case or separators, so `Traffic Light` equals `traffic_light`."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_-]+", "", plain) or plain.strip()


_OPTION_BY_FOLDED = {folded(name): name for name in OPTION_NAMES}


def class_ids_of(classes: str | Sequence[str], labels: Sequence[str]) -> tuple[int, ...]:
    """The ids of classes that are named as in the `classes` option. Raises `RequestError`."""
    return OptionReader(labels)._classes(parameter_text(classes))


def labels_in_effect(labels: Sequence[str], parameters: Mapping[str, object]) -> Sequence[str]:
    """A detector's labels for one request. With text prompts, they are its `classes`, if any."""
    if not isinstance(labels, Phrases):
        return labels
    return phrases_in(str(_by_option(parameters).get("classes", ""))) or labels


def require_phrases(labels: Sequence[str]) -> Sequence[str]:
    """Returns the labels in effect, and raises if a detector with text prompts has none."""
    if isinstance(labels, Phrases) and not labels:
        raise RequestError(
            "This detector finds what you name. Give a list as the option classes, such as "
            "classes=forklift,hard hat. `--classes` on serve, build or configure sets a default."
        )
    return labels


def _by_option(parameters: Mapping[str, object]) -> dict[str, object]:
    given: dict[str, object] = {}
    for key, value in parameters.items():
        name = _option_name(key)
        if name is None:
            continue
        if name in given:
            raise RequestError(f"The option {name} is given twice. Leave one out.")
        if isinstance(value, str) and len(value) > _MAX_TEXT:
            raise RequestError(f"{name} is longer than {_MAX_TEXT:,} characters.")
        given[name] = value
    return given


def _option_name(parameter: str) -> str | None:
    """The option that a parameter names. None for one that is meant for Triton or for tracing."""
    lowered = parameter.strip().lower()
    if lowered.startswith(("triton_", "binary_data", "x-", "traceparent", "tracestate")):
        return None
    key = folded(lowered.removeprefix(OPTION_HEADER_PREFIX))
    if key not in _OPTION_BY_FOLDED:
        raise RequestError(
            f"Unknown option {quoted(parameter)}. The nearest is "
            f"{_OPTION_BY_FOLDED[nearest(key, _OPTION_BY_FOLDED)]}; "
            f"the options are {', '.join(OPTION_NAMES)}. A parameter for a model of your own "
            "must start with x-."
        )
    return _OPTION_BY_FOLDED[key]


def _number(value: object) -> float:
    """Parses a number. Anything else becomes NaN, which every range check refuses."""
    text = str(value).strip()
    return float(text) if _NUMBER.fullmatch(text) else math.nan


def _fraction(name: str, value: object) -> float:
    number = _number(value)
    if not 0 <= number <= 1:
        raise RequestError(f"{name} must be a number from 0 to 1, like 0.5, not {quoted(value)}.")
    return number


def _pixels(name: str, value: object) -> float:
    number = _number(value)
    if not (number == 0 or 1 <= number < math.inf):
        raise RequestError(f"{name} must be a number of pixels, like 32, not {quoted(value)}.")
    return number


def _region(value: object) -> Region:
    sides = tuple(map(_number, re.findall(r"[^\s,\[\]()]+", str(value))))
    if sides in ((), (0, 0, 1, 1)):
        return ()
    if len(sides) != 4 or not (0 <= sides[0] < sides[2] <= 1 and 0 <= sides[1] < sides[3] <= 1):
        raise RequestError(
            "region is x1,y1,x2,y2 in fractions of the image from 0 to 1, with the top left first, "
            f"like 0.5,0,1,0.5; not {quoted(value)}."
        )
    return sides


def _count(name: str, value: object) -> int:
    number = _number(value)
    if not (number >= 1 and number.is_integer()):
        raise RequestError(f"{name} must be a whole number, 1 or more, not {quoted(value)}.")
    return int(min(number, 2**31 - 1))


def truth(name: str, value: object) -> bool:
    """Parses a boolean such as true, no or 1. Raises `RequestError` for anything else."""
    meaning = _BOOLEANS.get(str(value).strip().lower())
    if meaning is None:
        raise RequestError(f"{name} must be true or false, not {quoted(value)}.")
    return meaning


def as_parameters(options: Mapping[str, object]) -> dict[str, str]:
    """Turns Python values into request parameters, and leaves out those that are None."""
    return {name: parameter_text(value) for name, value in options.items() if value is not None}


def parameter_text(value: object) -> str:
    """Writes a list as `a,b`, and a mapping as `a=1,b=2`. Some names need a JSON list."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return ",".join(f"{key}={number}" for key, number in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(str, value))
        needs_json = any(isinstance(each, str) and _LIST_SYNTAX.search(each) for each in value)
        return json.dumps(items, ensure_ascii=False) if needs_json else ",".join(items)
    return str(value)
