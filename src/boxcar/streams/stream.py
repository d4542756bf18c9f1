"""One stream's settings, checked alike whether they come from a file or a request."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal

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

from boxcar.core.contract import DEFAULT_NAME, SMALLEST_TILE, without_staged
from boxcar.core.errors import RequestError, UsageError, nearest
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters, folded, truth
from boxcar.streams.motion import Motion
from boxcar.streams.passwords import shown, without_passwords
from boxcar.streams.setting_faults import PARTS, key_of, message_for, part_named
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls, certificates_in
from boxcar.streams.stages.settings import (
    Collecting,
    Lines,
    Tracking,
    Zones,
    labels_of,
    without_nulls,
)

MOST_STREAMS = 256
_MOST_METADATA_BYTES = 16_384
_READ_ANEW = ("source", "model", "options", "max_fps", "certificate", "verify_tls", "motion")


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


def _settings_or_truth(value: Any) -> Any:
    if isinstance(value, dict):
        return without_nulls(value)
    try:
        return {} if truth("it", value) else None
    except RequestError:
        return value


def _truth(value: Any, info: ValidationInfo) -> bool:
    return truth(str(info.field_name), value)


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
_Tile = Annotated[
    int,
    Field(ge=SMALLEST_TILE, le=2**16, description="Also look at tiles of this many pixels."),
    BeforeValidator(str),
]
_Metadata = Annotated[
    Any, AfterValidator(_small_metadata), Field(description="It comes back in each event.")
]
_Certificate = Annotated[str, BeforeValidator(lambda value: certificates_in(str(value)))]
_OR_TRUTH = BeforeValidator(_settings_or_truth, json_schema_input_type=bool | dict[str, Any] | None)
_Motion = Annotated[
    Motion | None,
    _OR_TRUTH,
    Field(description="With it, a still picture keeps its objects and is not detected again."),
]
_Truth = Annotated[bool, BeforeValidator(_truth)]
_Publish = Annotated[Literal["frames", "events"], BeforeValidator(lambda v: str(v).strip().lower())]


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
    track: Annotated[Tracking | None, _OR_TRUTH] = None
    zones: Zones = field(default_factory=dict)
    lines: Lines = field(default_factory=dict)
    publish: _Publish = "frames"
    snapshots: _Truth = False
    collect: Annotated[Collecting | None, _OR_TRUTH] = None
    paused: _Truth = False
    tile: _Tile | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], read_source: Callable[[str], Source]) -> Stream:
        present = {
            key: value for key, value in given.items() if value is not None or key not in KEYS
        }
        try:
            return _VALIDATOR.validate_python(present, context=read_source)
        except ValidationError as error:
            # A misspelt name comes first, as it explains a setting that is missing.
            first = min(error.errors(), key=lambda fault: not fault["type"].startswith("unexpect"))
            raise SettingError(key_of(first), message_for(first, KEYS)) from None

    def check(self, labels: Mapping[str, Sequence[str]]) -> None:
        """Against the class names of each served detector."""
        with about("model"):
            own = labels[served_model(self.model, list(labels))]
        with about("options"):
            kept = OptionReader(own).read(self.parameters, Options()).classes
        self.check_classes(own, kept)

    def check_classes(self, labels: Sequence[str], kept: Sequence[int]) -> None:
        """That its stages name only classes which the detector has, and the options keep."""
        named: dict[tuple[str, ...], tuple[str, ...]]
        named = {
            ("zones", name): zone.classes for name, zone in self.zones.items() if not zone.ignore
        }
        named |= {("lines", name): line.classes for name, line in self.lines.items()}
        named |= {("collect",): self.collect.classes} if self.collect else {}
        ignored = {("zones", name): zone.classes for name, zone in self.zones.items()}
        for place, classes in (ignored | named).items():
            with about(*place):
                left_out = labels_of(classes, labels) - {labels[each] for each in kept}
                if kept and left_out and place in named:
                    raise UsageError(
                        f"it waits for {shown(min(left_out))}, which the option `classes` leaves "
                        "out. Add it there."
                    )

    def is_read_as(self, other: Stream) -> bool:
        """Whether the two differ only in what is made of the detections, and in being paused."""
        return all(getattr(self, key) == getattr(other, key) for key in _READ_ANEW)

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
        plain: dict[str, Any] = json.loads(
            json.dumps(vars(self) | {"source": None}, default=asdict)
        )
        return plain | {"source": self.source.shown}


KEYS = tuple(each.name for each in fields(Stream))
_VALIDATOR = TypeAdapter(Stream)


def served_model(asked: str | None, served: Sequence[str]) -> str:
    """Unless one is asked for, the only detector, or the one with the default name."""
    live = without_staged(served)
    name = asked or (live[0] if len(live) == 1 else DEFAULT_NAME)
    if name not in served:
        problem = f"there is no detector named {shown(asked)}" if asked else "no model is named"
        raise UsageError(f"{problem}. Name one of: {', '.join(served)}.")
    return name


@contextmanager
def about(key: str, *name: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, RequestError) as error:
        prefix = f"{part_named(key, *name)}: " if key in PARTS else ""
        raise SettingError("/".join([key, *name]), f"{prefix}{error}") from None


def stream_schema() -> dict[str, Any]:
    """The JSON Schema of a stream's settings."""
    return _VALIDATOR.json_schema(ref_template="#/components/schemas/{model}")
