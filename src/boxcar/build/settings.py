"""The settings of a build. None leaves the choice to the model or the device."""

from __future__ import annotations

import math
import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, model_validator

from boxcar.backends.registry import BACKEND_NAMES
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, DEFAULT_NAME, is_step
from boxcar.core.errors import SettingError, UsageError, quoted
from boxcar.core.geometry import CropResizeMode, ResizeMode
from boxcar.core.manifest import Batching, Device, Limits, Precision
from boxcar.core.second_stage import Decoding
from boxcar.core.settings import ANY_CASE, ByteCount, Settings, Text, setting
from boxcar.core.sizes import size_text
from boxcar.core.whole_image import ATTRIBUTE_KEYS, ModelTask


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise UsageError(
            f"The name {quoted(name)} cannot stand in a URL. Use letters, digits, '.', '_' and '-'."
        )
    if name in (BLANK, BLANK_ENSEMBLE) or is_step(name):
        raise UsageError(f"The name {name} is one that boxcar gives its own models. Pick another.")
    return name


def _checked_backend(name: str) -> str:
    if name not in BACKEND_NAMES:
        raise UsageError(f"--backend is one of {', '.join(BACKEND_NAMES)}, not {quoted(name)}.")
    return name


def _size_as_text(size: Any) -> str:
    return "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)


def _american(value: Any) -> str:
    return str(value).lower().replace("centre", "center").replace("_", "-")


def _one_or_more(paths: Any) -> Any:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


class OptionSettings(Settings):
    """The request options. They stay text here, as only a detector's labels can check them."""

    confidence: Text | None = setting("The lowest score that is kept.", "0..1")
    iou: Text | None = setting("The NMS threshold.", "0..1")
    max_detections: Text | None = setting("The most boxes that are returned.", "N")
    classes: Text | None = setting("The names or ids to keep.", "A,B")
    class_confidence: Text | None = setting("Thresholds for single classes.", "A=0.5,B=0.3")
    agnostic_nms: bool | None = setting("Suppress across classes.")
    masks: bool | None = setting("Whether a segmentation model makes masks.", has_negative=True)
    region: Text | None = setting("Detect only in this part, in fractions.", "X1,Y1,X2,Y2")
    min_size: Text | None = setting("Drop boxes whose shorter side has fewer pixels.", "N")


class ServingSettings(OptionSettings):
    """The settings that can change without the model's source file."""

    max_batch: int | None = setting("The largest batch. 1 turns batching off.", "N", ge=1, le=1024)
    instances: int | None = setting("How many copies of the detector run.", "N", ge=1, le=256)
    max_queue_delay: float | None = setting(
        "Wait this many milliseconds for a fuller batch.", "MS", default_text=0, ge=0, le=10_000
    )
    max_queue: int | None = setting(
        "How many requests may wait.", "N", default_text=Batching.max_queue, ge=1, le=1_000_000
    )
    max_queue_bytes: ByteCount | None = setting(
        "How many bytes of requests may wait.",
        "SIZE",
        default_text=size_text(Batching.max_queue_bytes),
        ge=1,
        le=2**40,
    )
    max_image_bytes: ByteCount | None = setting(
        "The largest image file.",
        "SIZE",
        default_text=size_text(Limits.max_image_bytes),
        ge=1,
        le=2**30,
    )
    max_pixels: int | None = setting(
        "The most pixels in an image.", "N", default_text=Limits.max_pixels, ge=1, le=2**30
    )


class HeadKeys(Settings):
    """How to read a model that finds no objects, whether it is alone or a pipeline's entry."""

    output: str | None = setting("The graph's output to use, if several fit the task.", "NAME")
    multi_label: bool | None = setting(
        "Whether a classifier's classes can hold together.", has_negative=True
    )
    threshold: float | None = setting(
        "The score from which such a class holds.", "0..1", default_text=0.5, gt=0, le=1
    )
    decoding: Annotated[Decoding, ANY_CASE] | None = setting("How a reader's steps become a text.")


class ReadingSettings(HeadKeys):
    """How to feed the export and read its outputs, and what to check that on."""

    task: Annotated[ModelTask, ANY_CASE] | None = setting(
        "What it does. All but a detector look at the whole image.", default_text="detect"
    )
    size: Annotated[str, BeforeValidator(_size_as_text)] | None = setting(
        "The input size, where the graph leaves it open.", "N|WxH"
    )
    square: bool = setting("Always pad to the full input size.", default=False)
    labels: tuple[str, ...] | Text | None = setting(
        "Class names: a text, JSON or YAML file, or 'coco'.", "FILE", union_mode="left_to_right"
    )
    family: str | None = setting(
        "How to read the outputs, where boxcar cannot work it out.", "NAME"
    )
    resize: Annotated[Literal[ResizeMode, CropResizeMode], BeforeValidator(_american)] | None = (
        setting("How an image is fitted to the input. A detector takes only the first four.")
    )
    channel_order: Annotated[Literal["rgb", "bgr"], ANY_CASE] | None = setting(
        "The order of colours that the export takes."
    )
    mean: Text | None = setting("Subtracted from pixels that are scaled to 0..1.", "A,B,C")
    std: Text | None = setting("Divides the pixels after that. 1/255 feeds 0..255.", "A,B,C")
    anchors: Text | None = setting("An undecoded YOLOv5 head's anchors, in pixels.", "W,H,...|FILE")
    contract: Text | None = setting("Describes outputs that no family reads.", "FILE")
    sample: Annotated[tuple[Text, ...], BeforeValidator(_one_or_more)] = setting(
        "Photos of the model's objects, to check its boxes on.", "PATH", (), separator=os.pathsep
    )
    annotations: Text | None = setting("The samples' labels, to choose a recipe by AP.", "FILE")
    exporter_python: Text | None = setting(
        "The Python that exports a checkpoint.", "PATH", default_text="the first on PATH that can"
    )
    no_verify: bool = setting("Build even if the photos contradict the reading.", default=False)

    @model_validator(mode="after")
    def _check_reading(self) -> ReadingSettings:
        self.input_size()
        self.levels("mean")
        self.levels("std")
        if self.family and self.contract:
            raise SettingError(
                "--family and --contract both say how to read it. Pass one of them.", "family"
            )
        if self.annotations and not self.sample:
            raise SettingError(
                "--annotations needs its photos. Pass their folder as --sample.", "annotations"
            )
        return self

    @property
    def whole_image_task(self) -> str | None:
        """The task, unless it is to detect."""
        return self.task if self.task in ATTRIBUTE_KEYS else None

    def input_size(self) -> tuple[int, int] | None:
        """The width and the height."""
        if self.size is None:
            return None
        sides = re.split("[xX×]", self.size)
        if len(sides) > 2 or not all(re.fullmatch(r"\s*[0-9]{2,4}\s*", side) for side in sides):
            raise SettingError(
                f"--size is a side in pixels, like 640, or WIDTHxHEIGHT; not {quoted(self.size)}.",
                "size",
            )
        return int(sides[0]), int(sides[-1])

    def levels(self, key: str) -> tuple[float, float, float] | None:
        """`mean` or `std` in levels of 0 to 255. They are given in fractions of full scale."""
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
            raise SettingError(
                f"--{key} takes one or three fractions of full scale, like 0.485,0.456,0.406 or "
                f"127.5/255; not {quoted(given)}.",
                key,
            )
        red, green, blue = (number * 255 for number in (numbers * 3)[:3])
        return red, green, blue


class BackendSettings(Settings):
    """What the detector is called, and what runs it."""

    name: Annotated[str, AfterValidator(_checked_name)] = setting(
        "The ensemble's name.", "NAME", DEFAULT_NAME
    )
    backend: Annotated[str, ANY_CASE, AfterValidator(_checked_backend)] | None = setting(
        "What runs the graph.", f"[{'|'.join(BACKEND_NAMES)}]", default_text="the fastest here"
    )
    device: Annotated[Device, ANY_CASE] | None = setting(
        "Where the graph runs.", default_text="a GPU if Triton can use one"
    )
    trt_accelerator: bool = setting("Add TensorRT to ONNX Runtime on a GPU.", default=False)
    precision: Annotated[Precision, ANY_CASE] | None = setting(
        "The graph's number format.", default_text="fp16 on most GPU backends, else fp32"
    )
    calibration: Text | None = setting("Typical images, to fit INT8 and to check it on.", "DIR")


class BuildSettings(ServingSettings, ReadingSettings, BackendSettings):
    """All the settings of `boxcar build`, which are also the keys of a pipeline's file."""

    reset: bool = setting("Drop the live version's serving settings and options.", default=False)
