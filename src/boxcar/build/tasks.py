"""What `--task` asks for, and which other settings suit each task."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import get_args

from boxcar.build.settings import BuildSettings
from boxcar.core.errors import SettingError, flag
from boxcar.core.geometry import ResizeMode
from boxcar.core.second_stage import Head
from boxcar.core.whole_image import ATTRIBUTE_KEYS
from boxcar.families.second_stages.kind import HeadSettings

log = logging.getLogger(__name__)

ONLY_FOR_TASK = {"threshold": "classify", "multi_label": "classify", "decoding": "read"}
FOR_READING_BOXES = ("family", "anchors", "contract", "sample", "annotations")
_USUAL_THRESHOLD = 0.5
_INSTEAD = {
    "threshold": "A lowest score for the answer is --confidence.",
    "output": "It names one of the graph's outputs, and no folder.",
}


def heads_of(settings: BuildSettings) -> tuple[HeadSettings, ...]:
    """The one head of a model that is served by itself, or none for a detector.

    Raises `SettingError` for a setting that does not suit the task.
    """
    task = settings.whole_image_task
    for key, needed in ONLY_FOR_TASK.items():
        if task != needed and getattr(settings, key) is not None:
            raise _misplaced(key, f"goes with --task {needed}")
    if task is None:
        if settings.output is not None:
            raise _misplaced("output", "goes with a --task other than detect")
        if settings.resize not in (None, *get_args(ResizeMode)):
            raise SettingError(
                f"--resize {settings.resize} is for a model that finds no objects. A detector's "
                f"is one of {', '.join(get_args(ResizeMode))}.",
                "resize",
            )
        return ()
    for key in FOR_READING_BOXES:
        if getattr(settings, key):
            raise _misplaced(key, f"is for a detector, and its --task is {task}")
    own = settings.model_dump(include={"output", "labels", "multi_label", "decoding"})
    return (HeadSettings(ATTRIBUTE_KEYS[task], task, **own, is_alone=True),)


def check_against_outputs(head: HeadSettings, outputs: Sequence[str]) -> None:
    """Class scores and an embedding have one shape, so only the output's name tells them apart."""
    names = [head.output] if head.output else list(outputs)
    if (head.task, names) == ("classify", ["embedding"]) and head.labels is None:
        raise SettingError(
            "it gives an embedding, and has no classes to score. Set its --task to embed.", "task"
        )
    if (head.task, names) == ("embed", ["logits"]):
        log.warning(
            "The embedding for `%s` is the output `logits`, which holds a classifier's scores and "
            "not its features. A backbone such as hf:facebook/dinov2-small gives features.",
            head.key,
        )


def threshold_of(head: Head, given: float | None, subject: str = "it") -> float | None:
    """The lowest score of a class that a multi-label classifier reports. None for other heads."""
    if head.multi_label:
        return given or _USUAL_THRESHOLD
    if given is not None:
        raise SettingError(
            f"--threshold is for classes that can hold together, and {subject} gives its best "
            "one. If it was trained on several at once, turn on --multi-label.",
            "threshold",
        )
    return None


def _misplaced(key: str, reason: str) -> SettingError:
    return SettingError(f"{flag(key)} {reason}. {_INSTEAD.get(key, 'Leave it out.')}", key)
