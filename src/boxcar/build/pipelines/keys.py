"""The keys of one entry under `then`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from boxcar.build.settings import BuildSettings
from boxcar.core.geometry import CropResizeMode, ResizeMode
from boxcar.core.second_stage import Crop, SecondStage
from boxcar.core.settings import ANY_CASE, Settings, Text, setting
from boxcar.families.second_stages.kind import Decoding

# These are about whole requests, so they stand only at the top of the file.
ONLY_AT_THE_TOP = ("name", "reset", "max_queue", "max_queue_bytes", "max_image_bytes", "max_pixels")
ONLY_FOR_DETECTORS = (
    *("confidence", "iou", "max_detections", "classes", "class_confidence", "agnostic_nms"),
    *("masks", "region", "family", "anchors", "contract", "sample", "annotations"),
)
ONLY_FOR_TASK = {"threshold": "classify", "multi_label": "classify", "decoding": "read"}


def _american(value: Any) -> str:
    return str(value).lower().replace("centre", "center").replace("_", "-")


class StageKeys(Settings):
    """What an entry has beside the build's own settings."""

    classes: Text = setting("The classes whose objects it gets.", default="", alias="for")
    crop: Annotated[Crop, ANY_CASE] | None = setting("It is the shape that is cut out.")
    margin: float = setting("It is a share of the object's side, like 0.1.", default=0, ge=0, le=1)
    min_size: float = setting("It is in pixels.", default=0, ge=0)
    max_crops: int = setting(
        "It is for one request.", default=SecondStage.max_crops, ge=1, le=10_000
    )
    output: str | None = setting("It names one of the graph's outputs.")
    every: float = setting("It is in seconds.", default=SecondStage.every, ge=0.1, le=3600)
    threshold: float | None = setting("It is a score, like 0.5.", gt=0, le=1)
    multi_label: bool | None = setting("It says whether the classes can hold together.")
    decoding: Annotated[Decoding, ANY_CASE] | None = setting("It is how steps become a text.")


class CropSettings(BuildSettings):
    """The settings of a model that finds no objects, which has more ways to fit a crop."""

    resize: Annotated[Literal[ResizeMode, CropResizeMode], BeforeValidator(_american)] | None = (
        setting("It is how a crop is fitted to the input.")  # type: ignore[assignment]
    )
