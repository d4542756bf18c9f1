"""One stream's settings, checked alike whether they come from a file or a request."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    with_config,
)
from pydantic_core import ErrorDetails

from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import RequestError, UsageError, nearest
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters, folded, truth
from boxcar.streams.motion import Motion
from boxcar.streams.passwords import shown, without_passwords
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls, certificates_in

MOST_STREAMS = 256
_MOST_METADATA_BYTES = 16_384
_WRONG_VALUE = {
    "id": "the id {} cannot stand in a URL. Use up to 64 letters, digits, '.', '_' and '-'.",
    "max_fps": "max_fps must be a number above 0, like 5 or 0.5, not {}. Leave it out for no cap.",
    "motion": "motion takes true, false, or settings such as {{refresh: 5}}, not {}.",
    "refresh": "motion's refresh must be a number of seconds up to 3600, like 5, not {}.",
    "threshold": "motion's threshold must be a share above 0 and up to 1, like 0.1, not {}.",
    "area": "motion's area must be a share of the picture, under 1, like 0.001, not {}.",
    "options": "options must be names with values, such as confidence: 0.5.",
}


class SettingError(UsageError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _source(value: Any, info: ValidationInfo) -> Source:
    """The context is a function that reads a source, as far as this caller is trusted."""
    if not (isinstance(value, str) and value.strip()):
        raise UsageError("source must be one line of text.")
    assert info.context is not None
    source: Source = info.context(value.strip())
    return source


def _known_options(options: dict[str, Any]) -> Any:
    for key in options:
        if folded(key) not in map(folded, OPTION_NAMES):
            raise UsageError(
                f"{shown(key)} is not an option. The nearest is {nearest(key, OPTION_NAMES)}."
            )
    return without_passwords(options)


def _small_metadata(value: Any) -> Any:
    if len(json.dumps(value)) > _MOST_METADATA_BYTES:
        raise UsageError(
            f"metadata goes in every event, so keep it to {_MOST_METADATA_BYTES} bytes."
        )
    return without_passwords(value)


def _motion(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    try:
        return {} if truth("motion", value) else None
    except RequestError:
        raise UsageError(_WRONG_VALUE["motion"].format(shown(value))) from None


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Id = Annotated[_Text, StringConstraints(pattern=r"^\w[\w.-]{0,63}$")]
_Source = Annotated[
    Source,
    PlainValidator(_source, json_schema_input_type=str),
    Field(description="A network URL. Left out, the stream keeps the one it has."),
]
_Options = Annotated[dict[str, Any], AfterValidator(_known_options)]
# Read from its text, or `true` would count as 1.
_Rate = Annotated[float, Field(ge=0.0001, le=1000), BeforeValidator(str)]
_Metadata = Annotated[
    Any, AfterValidator(_small_metadata), Field(description="It comes back in each event.")
]
_Certificate = Annotated[str, BeforeValidator(lambda value: certificates_in(str(value)))]
_Motion = Annotated[
    Motion | None,
    BeforeValidator(_motion, json_schema_input_type=bool | dict[str, float] | None),
    Field(description="With it, a still picture keeps its objects and is not detected again."),
]
_Truth = Annotated[bool, BeforeValidator(lambda value: truth("verify_tls", value))]


@with_config(ConfigDict(extra="forbid", regex_engine="python-re"))
@dataclass(frozen=True)
class Stream:
    """A camera or a video, and what to detect in it."""

    id: _Id
    source: _Source
    model: _Text | None = None
    options: _Options = field(default_factory=dict)
    max_fps: _Rate | None = None
    metadata: _Metadata = field(default_factory=dict)
    certificate: _Certificate | None = None
    verify_tls: _Truth = True
    motion: _Motion = None

    @classmethod
    def of(cls, given: Mapping[str, Any], read_source: Callable[[str], Source]) -> Stream:
        present = {
            key: value for key, value in given.items() if value is not None or key not in KEYS
        }
        try:
            return _VALIDATOR.validate_python(present, context=read_source)
        except ValidationError as error:
            # A misspelt name comes first, as it explains a setting that is missing.
            first = min(error.errors(), key=lambda fault: _key_of(fault) in KEYS)
            raise SettingError(_key_of(first), _message_for(first)) from None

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
    def period(self) -> float:
        """The least seconds between two frames."""
        return 1 / self.max_fps if self.max_fps else 0

    @property
    def tls(self) -> Tls:
        return Tls(self.certificate, self.verify_tls)

    def to_dict(self) -> dict[str, Any]:
        """Without secrets."""
        return vars(self) | {
            "source": self.source.shown,
            "motion": self.motion and vars(self.motion),
        }


KEYS = tuple(each.name for each in fields(Stream))
_VALIDATOR = TypeAdapter(Stream)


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


def stream_schema() -> dict[str, Any]:
    """The JSON Schema of a stream's settings."""
    return _VALIDATOR.json_schema()


def _key_of(fault: ErrorDetails) -> str:
    return str(fault["loc"][0] if fault["loc"] else fault["input"])


def _message_for(fault: ErrorDetails) -> str:
    """pydantic's own would quote the value, with any password in it."""
    key = _key_of(fault)
    if key in OPTION_NAMES:
        return f"{key} belongs under options."
    if key not in KEYS:
        return (
            f"{shown(key)} is not a stream's setting. The nearest is {nearest(key, KEYS)}; "
            f"they are {', '.join(KEYS)}."
        )
    if key == "motion" and len(fault["loc"]) > 1:
        key, known = str(fault["loc"][-1]), [each.name for each in fields(Motion)]
        if key not in known:
            return f"{shown(key)} is not a setting of motion. They are {', '.join(known)}."
    if fault["type"] == "missing":
        return f"the stream has no {key}. Add one."
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    if key not in _WRONG_VALUE or fault["type"] in ("string_type", "string_too_short"):
        return f"{key} must be one line of text."
    return _WRONG_VALUE[key].format(shown(fault["input"]))
