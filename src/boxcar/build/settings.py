"""Everything a build can be told. None leaves the choice to the model or the device."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

from boxcar.backends.registry import BACKEND_NAMES
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, DEFAULT_NAME, STEPS
from boxcar.core.errors import UsageError, flag, nearest, quoted
from boxcar.core.geometry import RESIZE_MODES, ResizeMode
from boxcar.core.manifest import PRECISIONS, Device, Precision
from boxcar.core.sizes import bytes_in

_WHOLE_RANGES = {
    "max_batch": (1, 1024),
    "instances": (1, 256),
    "max_queue": (1, 1_000_000),
    "max_queue_bytes": (1, 2**40),
    "max_image_bytes": (1, 2**30),
    "max_pixels": (1, 2**30),
}
_CHOICES = {
    "backend": BACKEND_NAMES,
    "precision": PRECISIONS,
    "device": ("cpu", "gpu"),
    "resize": RESIZE_MODES,
    "channel_order": ("rgb", "bgr"),
}


@dataclass(frozen=True)
class BuildSettings:
    name: str = DEFAULT_NAME
    backend: str | None = None
    device: Device | None = None
    trt_accelerator: bool = False
    precision: Precision | None = None
    calibration: str | PathLike[str] | None = None
    size: int | str | tuple[int, int] | None = None
    square: bool = False
    labels: str | PathLike[str] | None = None

    family: str | None = None
    resize: ResizeMode | None = None
    channel_order: str | None = None
    mean: str | Sequence[float] | None = None
    std: str | Sequence[float] | None = None
    anchors: str | PathLike[str] | Sequence[Any] | None = None
    contract: str | PathLike[str] | None = None
    sample: str | PathLike[str] | Sequence[str | PathLike[str]] = ()
    annotations: str | PathLike[str] | None = None
    no_verify: bool = False

    confidence: float | str | None = None
    iou: float | str | None = None
    max_detections: int | str | None = None
    classes: str | Sequence[str | int] | None = None
    class_confidence: str | Mapping[str, float] | None = None
    agnostic_nms: bool | None = None
    masks: bool | None = None

    max_batch: int | None = None
    max_queue_delay: float | None = None
    instances: int | None = None
    max_queue: int | None = None
    max_queue_bytes: int | None = None
    max_image_bytes: int | None = None
    max_pixels: int | None = None
    reset: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> BuildSettings:
        known = [field.name for field in fields(cls)]
        for key in given.keys() - known:
            raise UsageError(
                f"Unknown setting {quoted(key)}. The nearest is {nearest(key, known)}."
            )
        values = {key: value for key, value in given.items() if value is not None}
        for key in ("max_queue_bytes", "max_image_bytes"):
            if key in values:
                values[key] = size_setting(key, values[key])
        return cls(**values)

    def __post_init__(self) -> None:
        check_name(self.name)
        for key, choices in _CHOICES.items():
            if (value := getattr(self, key)) not in (None, *choices):
                raise UsageError(
                    f"{flag(key)} is one of {', '.join(choices)}, not {quoted(value)}."
                )
        for key, (low, high) in _WHOLE_RANGES.items():
            value = getattr(self, key)
            if value is not None and not (isinstance(value, int) and low <= value <= high):
                raise UsageError(
                    f"{flag(key)} is a whole number from {low} to {high}, not {value}."
                )
        delay = self.max_queue_delay or 0
        if not (isinstance(delay, int | float) and 0 <= delay <= 1e4):
            raise UsageError("--max-queue-delay is in milliseconds, from 0 to 10000.")
        self.input_size()
        self.levels("mean")
        self.levels("std")
        if self.family and self.contract:
            raise UsageError("--family and --contract both say how to read it. Pass one of them.")
        if self.annotations and not self.sample:
            raise UsageError("--annotations needs its photos. Pass their folder as --sample.")

    def sample_paths(self) -> Sequence[str | PathLike[str]]:
        return [self.sample] if isinstance(self.sample, str | PathLike) else self.sample

    def input_size(self) -> tuple[int, int] | None:
        """Width and height."""
        if self.size is None:
            return None
        sides = self.size if isinstance(self.size, tuple) else re.split("[xX×]", str(self.size))
        if len(sides) > 2 or not all(re.fullmatch(r"\s*[0-9]{2,4}\s*", str(s)) for s in sides):
            raise UsageError(
                f"--size is a side in pixels, like 640, or WIDTHxHEIGHT; not {quoted(self.size)}."
            )
        return int(sides[0]), int(sides[-1])

    def levels(self, key: str) -> tuple[float, float, float] | None:
        """`mean` or `std`, given in fractions of full scale, in levels of 0 to 255."""
        given = getattr(self, key)
        if given is None:
            return None
        parts = re.split(r"[,\s]+", re.sub("['\"]", "", str(given)).strip("[]() "))
        try:
            numbers = [
                float(top) / float(by or 1) for top, _, by in (p.partition("/") for p in parts)
            ]
        except (ValueError, ZeroDivisionError):
            numbers = []
        lowest = 0 if key == "mean" else math.ulp(0)
        if len(numbers) not in (1, 3) or not all(lowest <= number <= 1 for number in numbers):
            raise UsageError(
                f"--{key} takes one or three fractions of full scale, like 0.485,0.456,0.406 or "
                f"127.5/255; not {quoted(given)}."
            )
        red, green, blue = (number * 255 for number in (numbers * 3)[:3])
        return red, green, blue


def size_setting(key: str, value: object) -> int:
    try:
        return bytes_in(str(value))
    except ValueError as error:
        raise UsageError(f"{flag(key)}: {error}") from None


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise UsageError(
            f"The name {quoted(name)} cannot stand in a URL. Use letters, digits, '.', '_' and '-'."
        )
    if name in (BLANK, BLANK_ENSEMBLE) or name.endswith(tuple(f"_{step}" for step in STEPS)):
        raise UsageError(f"The name {name} is one that boxcar gives its own models. Pick another.")
