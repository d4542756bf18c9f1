"""The ways in which a request can be sent."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from boxcar.core.errors import UsageError, quoted
from boxcar.core.sizes import bytes_in

PROTOCOLS = ("http-json", "http-binary", "grpc")
CONNECTIONS = ("kept-alive", "new")
_MAX_PAYLOAD = 60 * 10**6
_MAX_GAP_MS = 10_000


@dataclass(frozen=True)
class Condition:
    """How a request is sent: its protocol, its connection, the pause before it, and its size."""

    protocol: str = PROTOCOLS[0]
    connection: str = CONNECTIONS[0]
    gap_ms: float = 0
    payload: int = 16

    def __str__(self) -> str:
        return ", ".join(describe(key, value) for key, value in vars(self).items())


USUAL_VALUES: dict[str, list[Any]] = {
    "protocol": list(PROTOCOLS),
    "connection": list(CONNECTIONS),
    "gap_ms": [0, 100],
    "payload": [16, 100_000, 2_000_000],
}


def describe(key: str, value: Any) -> str:
    if key == "gap_ms":
        return f"{value:g} ms idle gaps" if value else "back to back"
    if key == "payload":
        unit, size = next((u, s) for u, s in (("MB", 10**6), ("kB", 1000), ("B", 1)) if value >= s)
        return f"{value / size:g} {unit}"
    return f"{value} connection" if key == "connection" else str(value)


def parse_values(key: str, text: str) -> list[Any]:
    """A flag's comma-separated values."""
    parsers: dict[str, tuple[Callable[[str], Any], str]] = {
        "protocol": (lambda word: word if word in PROTOCOLS else None, ", ".join(PROTOCOLS)),
        "connection": (lambda word: word if word in CONNECTIONS else None, ", ".join(CONNECTIONS)),
        "gap_ms": (_gap, "milliseconds up to 10000, like 0,100"),
        "payload": (_size, "sizes from 1B to 60MB, like 16,100kB,2MB"),
    }
    parse, expected = parsers[key]
    values = [parse(word.strip().lower()) for word in text.split(",")]
    if None in values:
        raise UsageError(f"--{key.removesuffix('_ms')} takes {expected}; not {quoted(text)}.")
    return list(dict.fromkeys(values))


def _gap(word: str) -> float | None:
    match = re.fullmatch(r"([0-9]+\.?[0-9]*) ?(ms)?", word)
    return float(match[1]) if match and float(match[1]) <= _MAX_GAP_MS else None


def _size(word: str) -> int | None:
    try:
        size = bytes_in(word)
    except ValueError:
        return None
    return size if 1 <= size <= _MAX_PAYLOAD else None
