"""The keys of one entry under `then`."""

from typing import Annotated

from boxcar.build.settings import HeadKeys
from boxcar.build.tasks import FOR_READING_BOXES
from boxcar.core.second_stage import Crop, SecondStage
from boxcar.core.settings import ANY_CASE, Text, setting

# These are about whole requests, so they stand only at the top of the file.
ONLY_AT_THE_TOP = ("name", "reset", "max_queue", "max_queue_bytes", "max_image_bytes", "max_pixels")
ONLY_FOR_DETECTORS = (
    *("confidence", "iou", "max_detections", "classes", "class_confidence", "agnostic_nms"),
    *("masks", "region", *FOR_READING_BOXES),
)


class StageKeys(HeadKeys):
    """What an entry has beside the build's own settings."""

    classes: Text = setting("The classes whose objects it gets.", default="", alias="for")
    crop: Annotated[Crop, ANY_CASE] | None = setting("It is the shape that is cut out.")
    margin: float = setting("It is a share of the object's side, like 0.1.", default=0, ge=0, le=1)
    min_size: float = setting("It is in pixels.", default=0, ge=0)
    max_crops: int = setting(
        "It is for one request.", default=SecondStage.max_crops, ge=1, le=10_000
    )
    every: float = setting("It is in seconds.", default=SecondStage.every, ge=0.1, le=3600)
