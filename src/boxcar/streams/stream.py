"""One stream's settings, checked alike whether they come from a file or a request."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from boxcar.client.description import Description
from boxcar.core.contract import DEFAULT_NAME, MIN_TILE_SIDE, without_staged
from boxcar.core.errors import RequestError, SettingError, UsageError, nearest
from boxcar.core.options import (
    OPTION_NAMES,
    OptionReader,
    Options,
    as_parameters,
    folded,
    labels_in_effect,
    require_phrases,
    truth,
)
from boxcar.core.passwords import shown, without_passwords
from boxcar.core.phrases import is_own_model
from boxcar.core.settings import NO_BOOLEAN, REQUIRED, Settings, setting
from boxcar.streams.motion import Motion
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls, certificates_in
from boxcar.streams.stages.settings import Boolean, Collecting, Lines, Tracking, Zones, labels_of
from boxcar.streams.stages.where import check_where

MAX_STREAMS = 256
_MAX_METADATA_BYTES = 16_384
_REOPENING = ("source", "model", "options", "max_fps", "certificate", "verify_tls", "motion")
"""A change to one of these settings opens the source again."""
_SINGULAR = {"zones": "zone", "lines": "line"}


def _source(value: Any, info: ValidationInfo) -> Source:
    """Parses a source with the context, which is a function: only a file may name local ones."""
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


def _settings_or_boolean(value: Any) -> Any:
    """`true` stands for the default settings, and `false` for none."""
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
_Source = Annotated[
    Source,
    PlainValidator(_source, json_schema_input_type=str),
    PlainSerializer(lambda source: source.shown),
]
_Certificate = Annotated[str, BeforeValidator(lambda value: certificates_in(str(value)))]
_Publish = Annotated[Literal["frames", "events"], BeforeValidator(lambda v: str(v).strip().lower())]
_OR_BOOLEAN = BeforeValidator(
    _settings_or_boolean, json_schema_input_type=bool | dict[str, Any] | None
)


class Stream(Settings):
    """A camera or a video, and what to detect in it.

    `Stream.of(given, parse_source)` makes one. It has not yet been checked against a detector,
    which `check` does once the server has named its classes.
    """

    id: Annotated[_Text, AfterValidator(_usable_in_a_url)] = setting(
        "Its name in URLs and events.", default=REQUIRED, expects="one line of text"
    )
    source: _Source = setting(
        "Where its frames come from. A change that leaves it out keeps the one that it has.",
        default=REQUIRED,
        expects="the camera's URL",
    )
    model: _Text | None = setting("The detector to use.", expects="a detector's name")
    options: Annotated[dict[str, Any], AfterValidator(_known_options)] = setting(
        "The options of each request.",
        default={},
        expects="names with values, such as confidence: 0.5",
    )
    max_fps: Annotated[float, Field(ge=0.0001, le=1000), NO_BOOLEAN] | None = setting(
        "The most frames a second that are detected.", expects="a number above 0, like 5 or 0.5"
    )
    metadata: Annotated[Any, AfterValidator(_small_metadata)] = setting(
        "Anything. It comes back in each event.", default={}
    )
    certificate: _Certificate | None = setting(
        "The camera's own certificate, to trust.", expects="a certificate in PEM"
    )
    verify_tls: Boolean = setting("Check the camera's certificate.", default=True)
    motion: Annotated[Motion | None, _OR_BOOLEAN] = setting(
        "Skip the frames in which nothing moved.",
        expects="true, false, or settings such as {refresh: 5}",
    )
    track: Annotated[Tracking | None, _OR_BOOLEAN] = setting(
        "Give each object a track_id.", expects="true, false, or settings such as {patience: 5}"
    )
    zones: Zones = setting(
        "Polygons whose visitors are counted.",
        default={},
        expects="names, each with its settings, like door: {polygon: [...]}",
    )
    lines: Lines = setting(
        "Lines whose crossings are counted.",
        default={},
        expects="names, each with its settings, like gate: {points: [...]}",
    )
    publish: _Publish = setting(
        "Whether each frame is sent to the sinks, or only those with events.",
        default="frames",
        expects="frames or events",
    )
    snapshots: Boolean = setting("Keep a picture of each event.", default=False)
    collect: Annotated[Collecting | None, _OR_BOOLEAN] = setting(
        "Keep frames to train on.", expects="rules such as {unsure: true, classes: [dog]}"
    )
    paused: Boolean = setting("Stop reading it, and keep its settings.", default=False)
    tile: Annotated[int, Field(ge=MIN_TILE_SIDE, le=2**16), NO_BOOLEAN] | None = setting(
        "Also detect in tiles of this size, to find small objects.",
        expects=f"a tile's side in pixels, {MIN_TILE_SIDE} or more",
    )

    @model_validator(mode="before")
    @classmethod
    def _check_no_loose_option(cls, given: Any) -> Any:
        for key in given:
            if key in OPTION_NAMES:
                raise SettingError(f"{key} belongs under options.", key)
        return given

    @classmethod
    def name_of(cls, keys: Sequence[str]) -> str:
        """For example "max_fps", "track's patience" or "dwell of the zone 'door'"."""
        match keys:
            case []:
                return "the stream"
            case [("zones" | "lines") as kind, name]:
                return f"the {_SINGULAR[kind]} {shown(name)}"
            case [("zones" | "lines") as kind, name, key]:
                return f"{key} of {cls.name_of([kind, name])}"
            case _:
                return "'s ".join(keys)

    def check(self, labels: Sequence[str]) -> None:
        """Checks the options and the classes against its detector's class names."""
        with about("options"):
            labels = require_phrases(labels_in_effect(labels, self.parameters))
            kept = OptionReader(labels).read(self.parameters, Options()).classes
        self.check_classes(labels, kept)

    def check_classes(self, labels: Sequence[str], kept: Sequence[int]) -> None:
        """Checks that the stages name only classes which the detector has, and the options keep."""
        if self.collect and not labels:
            raise SettingError("collect needs class names, and your own model has none.", "collect")
        for keys, classes, is_needed in self._named_classes():
            with about(*keys):
                left_out = labels_of(classes, labels) - {labels[each] for each in kept}
                if kept and left_out and is_needed:
                    raise UsageError(
                        f"it waits for {shown(min(left_out))}, which the option `classes` leaves "
                        "out. Add it there."
                    )

    def _named_classes(self) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], bool]]:
        """Each list of classes, with its keys, and whether those classes must be detected."""
        for name, zone in self.zones.items():
            yield ("zones", name), zone.classes, not zone.ignore
        for name, line in self.lines.items():
            yield ("lines", name), line.classes, True
        if self.collect:
            yield ("collect",), self.collect.classes, True

    def check_suits(self, model: Description) -> None:
        """Checks that it asks only for the objects and attributes that this model gives."""
        for key in ("zones", "lines", "track", "collect", "tile"):
            if getattr(self, key):
                with about(key):
                    model.require_objects("it")
        for key, places in (("zones", self.zones), ("lines", self.lines)):
            for name, place in places.items():
                with about(key, name):
                    check_where(place.where, model.then)

    def is_read_as(self, other: Stream) -> bool:
        """Whether the two read and detect alike, so that a change needs no new connection."""
        return all(getattr(self, key) == getattr(other, key) for key in _REOPENING)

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
        plain: dict[str, Any] = json.loads(json.dumps(self.model_dump()))  # tuples become lists
        for place in (*plain["zones"].values(), *plain["lines"].values()):
            for key in (each for each in ("where", "id") if not place[each]):
                del place[key]
        return plain


def served_model(asked: str | None, served: Mapping[str, Sequence[str]]) -> str:
    """The detector to use: the one asked for, or the only one, or the one with the default name.

    `served` has each one's classes. A user's own model lists none, and is chosen by default only
    where no detector is served.
    """
    live = [name for name in without_staged(served) if not is_own_model(served[name])]
    live = live or list(served)
    name = asked or (live[0] if len(live) == 1 else DEFAULT_NAME)
    if name not in served:
        problem = f"there is no detector named {shown(asked)}" if asked else "no model is named"
        raise UsageError(f"{problem}. Name one of: {', '.join(served)}.")
    return name


@contextmanager
def about(*keys: str) -> Iterator[None]:
    """Turns an error inside the block into a `SettingError` for this setting of a stream."""
    try:
        yield
    except (UsageError, RequestError) as error:
        names_itself = keys in (("model",), ("options",))
        message = str(error) if names_itself else f"{Stream.name_of(keys)}: {error}"
        raise SettingError(message, *keys) from None


def stream_schema() -> dict[str, Any]:
    """The JSON Schema of a stream's settings."""
    return Stream.model_json_schema(ref_template="#/components/schemas/{model}")
