"""The settings that need no source file: batching, limits and the default options.

A build keeps those that the user chose for the live version, and `boxcar configure` changes them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from boxcar.build.prompts.encoding import default_phrases
from boxcar.build.settings import ServingSettings
from boxcar.core.errors import RequestError, SettingError, flag
from boxcar.core.manifest import Batching, Limits, Manifest
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters, parameter_text
from boxcar.repository.history import Entry

BY_DEVICE = ("max_batch", "instances")
_LIMITS = ("max_image_bytes", "max_pixels")
_QUEUE = ("max_queue_delay", "max_queue", "max_queue_bytes")
SERVING_SETTINGS = tuple(ServingSettings.model_fields)
_FORMER_MAX_DETECTIONS = 300


def settings_of(manifest: Manifest) -> dict[str, Any]:
    """A manifest's serving settings in the form of the flags, with classes by name."""
    labels, defaults = manifest.labels, manifest.defaults
    values = asdict(defaults) | asdict(manifest.batching) | asdict(manifest.limits)
    values["max_queue_delay"] = manifest.batching.max_queue_delay_ms
    values["classes"] = list(dict.fromkeys(labels[index] for index in defaults.classes))
    if manifest.text_encoder_sha256:
        values["classes"] = list(labels)
    values["class_confidence"] = {labels[index]: at for index, at in defaults.class_confidence}
    return {key: values[key] for key in SERVING_SETTINGS}


def chosen_for(manifest: Manifest, entry: Entry) -> dict[str, Any]:
    """The settings that the user gave for this version. A new build chooses the rest afresh."""
    values = settings_of(manifest)
    if entry.built_at:
        return {key: value for key, value in values.items() if key in entry.settings}
    # The history has no record of its flags, so what differs from the defaults counts as chosen.
    usual = replace(manifest, defaults=Options(), limits=Limits(), batching=Batching(0, 0, 0, 0))
    usual_values = settings_of(usual) | {"max_detections": _FORMER_MAX_DETECTIONS}
    return {key: value for key, value in values.items() if value != usual_values[key]}


def given_in(settings: ServingSettings) -> dict[str, Any]:
    values = {key: getattr(settings, key) for key in SERVING_SETTINGS}
    return {key: value for key, value in values.items() if value is not None}


def default_options(settings: ServingSettings, labels: tuple[str, ...], usual: Options) -> Options:
    given = as_parameters({name: getattr(settings, name) for name in OPTION_NAMES})
    reader = OptionReader(labels)
    for name, value in given.items():  # each by itself, to know which is at fault
        try:
            reader.read({name: value}, usual)
        except RequestError as error:
            raise SettingError(str(error), name) from error
    return reader.read(given, usual)


def with_settings(manifest: Manifest, settings: ServingSettings) -> Manifest:
    given = given_in(settings)
    if manifest.text_encoder_sha256 and settings.classes is not None:
        manifest = manifest.with_phrases(default_phrases(settings.classes))
    batching = {key: given[key] for key in (*BY_DEVICE, *_QUEUE) if key in given}
    if "max_queue_delay" in batching:
        batching["max_queue_delay_ms"] = batching.pop("max_queue_delay")
    return replace(
        manifest,
        defaults=default_options(settings, manifest.labels, manifest.defaults),
        batching=replace(manifest.batching, **batching),
        limits=replace(manifest.limits, **{key: given[key] for key in _LIMITS if key in given}),
    )


def changes_between(old: Manifest, new: Manifest) -> str:
    """Describes the settings that differ, for a message. It is empty if none do."""
    before, after = settings_of(old), settings_of(new)
    changed = (key for key in SERVING_SETTINGS if before[key] != after[key])
    return "; ".join(f"{flag(key)} {_text(before[key])} to {_text(after[key])}" for key in changed)


def as_flags(values: Mapping[str, Any]) -> str:
    return " ".join(f"{flag(key)} {_text(value)}" for key, value in values.items())


def _text(value: object) -> str:
    return parameter_text(value) or "none"
