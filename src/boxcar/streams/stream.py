"""One stream's settings, checked alike whether they come from a file or a request."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    with_config,
)

from boxcar.core.contract import DEFAULT_NAME, MIN_TILE_SIDE, without_staged
from boxcar.core.errors import RequestError, UsageError, nearest
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters, folded, truth
from boxcar.core.second_stage import SecondStage
from boxcar.streams.motion import Motion
from boxcar.streams.passwords import shown, without_passwords
from boxcar.streams.setting_fields import (
    FROM_TEXT,
    NO_OTHER_KEYS,
    declared,
    key_of,
    message_for,
    part_named,
    takes,
)
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls, certificates_in
from boxcar.streams.stages.settings import (
    Collecting,
    Line,
    Lines,
    Tracking,
    Truth,
    Zone,
    Zones,
    labels_of,
    without_nulls,
)
from boxcar.streams.stages.where import check_where

MAX_STREAMS = 256
_MAX_METADATA_BYTES = 16_384


class SettingError(UsageError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _source(value: Any, info: ValidationInfo) -> Source:
    """Reads a source with the function in the context, which depends on how far the caller is
    trusted.
    """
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
    if len(json.dumps(value)) > _MAX_METADATA_BYTES:
        raise UsageError(
            f"metadata goes in every event, so keep it to {_MAX_METADATA_BYTES} bytes."
        )
    return without_passwords(value)


def _settings_or_truth(value: Any) -> Any:
    if isinstance(value, dict):
        return without_nulls(value)
    try:
        return {} if truth("it", value) else None
    except RequestError:
        return value


def _usable_in_a_url(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError(
            f"the id {shown(name)} cannot stand in a URL. Use up to 64 letters, digits, '.', '_' "
            "and '-'."
        )
    return name


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Source = Annotated[Source, PlainValidator(_source, json_schema_input_type=str)]
_Certificate = Annotated[str, BeforeValidator(lambda value: certificates_in(str(value)))]
_Publish = Annotated[Literal["frames", "events"], BeforeValidator(lambda v: str(v).strip().lower())]
_OR_TRUTH = BeforeValidator(_settings_or_truth, json_schema_input_type=bool | dict[str, Any] | None)


@with_config(NO_OTHER_KEYS)
@dataclass(frozen=True)
class Stream:
    """A camera or a video, and what to detect in it."""

    id: Annotated[_Text, AfterValidator(_usable_in_a_url)] = takes("one line of text")
    source: _Source = takes("a network URL, or left out to keep the one it has", reopens=True)
    model: _Text | None = takes("a detector's name", None, reopens=True)
    options: Annotated[dict[str, Any], AfterValidator(_known_options)] = takes(
        "names with values, such as confidence: 0.5", {}, reopens=True
    )
    max_fps: Annotated[float, Field(ge=0.0001, le=1000), FROM_TEXT] | None = takes(
        "a number above 0, like 5 or 0.5", None, reopens=True
    )
    metadata: Annotated[Any, AfterValidator(_small_metadata)] = takes(
        "anything, which comes back in each event", {}
    )
    certificate: _Certificate | None = takes("a certificate in PEM", None, reopens=True)
    verify_tls: Truth = takes("true or false", True, reopens=True)
    motion: Annotated[Motion | None, _OR_TRUTH] = takes(
        "true, false, or settings such as {refresh: 5}", None, Motion, reopens=True
    )
    track: Annotated[Tracking | None, _OR_TRUTH] = takes(
        "true, false, or settings such as {patience: 5}", None, Tracking
    )
    zones: Zones = takes("names, each with its settings, like door: {polygon: [...]}", {}, Zone)
    lines: Lines = takes("names, each with its settings, like gate: {points: [...]}", {}, Line)
    publish: _Publish = takes("frames or events", "frames")
    snapshots: Truth = takes("true or false", False)
    collect: Annotated[Collecting | None, _OR_TRUTH] = takes(
        "rules such as {unsure: true, classes: [dog]}", None, Collecting
    )
    paused: Truth = takes("true or false", False)
    tile: Annotated[int, Field(ge=MIN_TILE_SIDE, le=2**16), FROM_TEXT] | None = takes(
        f"a tile's side in pixels, {MIN_TILE_SIDE} or more", None
    )

    @classmethod
    def of(cls, given: Mapping[str, Any], read_source: Callable[[str], Source]) -> Stream:
        present = {
            key: value for key, value in given.items() if value is not None or key not in _DECLARED
        }
        try:
            return _VALIDATOR.validate_python(present, context=read_source)
        except ValidationError as error:
            # A misspelt name comes first, as it explains a setting that is missing.
            first = min(error.errors(), key=lambda fault: not fault["type"].startswith("unexpect"))
            raise SettingError(key_of(first), message_for(first, cls)) from None

    def check(self, labels: Sequence[str]) -> None:
        """Checks the options and the classes against its detector's class names."""
        with about("options"):
            kept = OptionReader(labels).read(self.parameters, Options()).classes
        self.check_classes(labels, kept)

    def check_classes(self, labels: Sequence[str], kept: Sequence[int]) -> None:
        """Checks that the stages name only classes which the detector has, and the options keep."""
        if self.collect and not labels:
            raise SettingError("collect", "collect needs class names, and your own model has none.")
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

    def check_where(self, stages: Sequence[SecondStage]) -> None:
        """Checks that its zones and lines ask only for what these second stages give."""
        for key, places in (("zones", self.zones), ("lines", self.lines)):
            for name, place in places.items():
                with about(key, name):
                    check_where(place.where, stages)

    def is_read_as(self, other: Stream) -> bool:
        """Whether the two read and detect alike, so that a change needs no new connection."""
        keys = (key for key, each in _DECLARED.items() if each["reopens"])
        return all(getattr(self, key) == getattr(other, key) for key in keys)

    @property
    def parameters(self) -> dict[str, str]:
        return as_parameters(self.options)

    @property
    def period(self) -> float:
        """The shortest time between two frames, in seconds."""
        return 1 / self.max_fps if self.max_fps else 0

    @property
    def counts_objects(self) -> bool:
        return bool(self.lines) or any(not zone.ignore for zone in self.zones.values())

    @property
    def tracking(self) -> Tracking | None:
        """The tracker's settings, or None.

        Zones and lines need tracks, so they turn tracking on.
        """
        return self.track or (Tracking() if self.counts_objects else None)

    @property
    def tls(self) -> Tls:
        return Tls(self.certificate, self.verify_tls)

    def to_dict(self) -> dict[str, Any]:
        """The settings as plain values, without secrets."""
        plain: dict[str, Any] = json.loads(
            json.dumps(vars(self) | {"source": None}, default=asdict)
        )
        for place in (*plain["zones"].values(), *plain["lines"].values()):
            for key in (each for each in ("where", "id") if not place[each]):
                del place[key]
        return plain | {"source": self.source.shown}


_DECLARED = declared(Stream)
_VALIDATOR = TypeAdapter(Stream)


def served_model(asked: str | None, served: Mapping[str, Sequence[str]]) -> str:
    """The detector to use: the one asked for, or the only one, or the one with the default name.

    `served` has each one's classes. Users' own models list none, and give way to detectors.
    """
    live = [name for name in without_staged(served) if served[name]] or list(served)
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
        prefix = f"{part_named(key, *name)}: " if _DECLARED[key]["parts"] else ""
        raise SettingError("/".join([key, *name]), f"{prefix}{error}") from None


def stream_schema() -> dict[str, Any]:
    """The JSON Schema of a stream's settings."""
    return _VALIDATOR.json_schema(ref_template="#/components/schemas/{model}")
