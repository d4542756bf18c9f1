"""One stream's settings, checked alike whether they come from a file or a request."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from boxcar.apps.streams.passwords import shown, without_passwords
from boxcar.apps.streams.source import Source
from boxcar.apps.streams.tls import Tls, certificates_in
from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import RequestError, UsageError, nearest
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters, folded, truth

KEYS = ("id", "source", "model", "options", "max_fps", "metadata", "certificate", "verify_tls")
MOST_STREAMS = 256
_MOST_METADATA_BYTES = 16_384


class SettingError(UsageError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Stream:
    id: str
    source: Source
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    max_fps: float | None = None
    metadata: Any = field(default_factory=dict)
    certificate: str | None = None
    verify_tls: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any], read_source: Callable[[str], Source]) -> Stream:
        for key in given:
            if key in OPTION_NAMES:
                raise SettingError(key, f"{key} belongs under options.")
            if key not in KEYS:
                raise SettingError(
                    key,
                    f"{shown(key)} is not a stream's setting. The nearest is {nearest(key, KEYS)}; "
                    f"they are {', '.join(KEYS)}.",
                )
        present = {key: value for key, value in given.items() if value is not None}
        values = {}
        for key, read in _readers(read_source).items():
            with about(key):
                if key in present:
                    values[key] = read(present[key])
                elif key in ("id", "source"):
                    raise UsageError(f"the stream has no {key}. Add one.")
        return cls(**values)

    def check(self, labels: Mapping[str, Sequence[str]]) -> None:
        """Against the class names of each served detector."""
        with about("model"):
            reader = OptionReader(labels[served_model(self.model, list(labels))])
        with about("options"):
            reader.read(self.parameters, Options())

    @property
    def parameters(self) -> dict[str, str]:
        return as_parameters(self.options)

    @property
    def tls(self) -> Tls:
        return Tls(self.certificate, self.verify_tls)

    def to_dict(self) -> dict[str, Any]:
        """Without secrets."""
        return vars(self) | {"source": self.source.shown}


def served_model(asked: str | None, served: Sequence[str]) -> str:
    """Unless one is asked for, the only detector, or the one with the default name."""
    name = asked or (served[0] if len(served) == 1 else DEFAULT_NAME)
    if name not in served:
        problem = f"there is no detector named {shown(asked)}" if asked else "no model is named"
        raise UsageError(f"{problem}. Name one of: {', '.join(served)}.")
    return name


@contextmanager
def about(key: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, RequestError) as error:
        raise SettingError(key, str(error)) from None


def _readers(read_source: Callable[[str], Source]) -> dict[str, Callable[[Any], Any]]:
    return {
        "id": _id,
        "source": lambda value: read_source(_text("source", value)),
        "model": lambda value: _text("model", value),
        "options": _options,
        "max_fps": _rate,
        "metadata": _metadata,
        "certificate": lambda value: certificates_in(str(value)),
        "verify_tls": lambda value: truth("verify_tls", value),
    }


def _text(key: str, value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise UsageError(f"{key} must be one line of text.")
    return value.strip()


def _id(value: Any) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name := _text("id", value)):
        raise UsageError(
            f"the id {shown(name)} cannot stand in a URL. Use up to 64 letters, digits, "
            "'.', '_' and '-'."
        )
    return name


def _options(value: Any) -> Any:
    if not isinstance(value, dict):
        raise UsageError("options must be names with values, such as confidence: 0.5.")
    for key in value:
        if folded(key) not in map(folded, OPTION_NAMES):
            raise UsageError(
                f"{shown(key)} is not an option. The nearest is {nearest(key, OPTION_NAMES)}."
            )
    return without_passwords(value)


def _rate(value: Any) -> float:
    try:
        rate = float(str(value))
    except ValueError:
        rate = math.nan
    if not 0.0001 <= rate <= 1000:
        raise UsageError(
            f"max_fps must be a number above 0, like 5 or 0.5, not {shown(value)}. "
            "Leave it out for no cap."
        )
    return rate


def _metadata(value: Any) -> Any:
    if len(json.dumps(value)) > _MOST_METADATA_BYTES:
        raise UsageError(
            f"metadata goes in every event, so keep it to {_MOST_METADATA_BYTES} bytes."
        )
    return without_passwords(value)
