"""Building a classifier, a reader, a regression or an embedding that is served by itself."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from boxcar.build.compiling import Job, compile_job
from boxcar.build.serving_settings import default_options
from boxcar.build.tasks import threshold_of
from boxcar.core.manifest import Manifest
from boxcar.core.options import OPTION_NAMES, Options
from boxcar.core.second_stage import SecondStage
from boxcar.core.whole_image import IMAGE_LABEL, NO_CLASS_LABEL
from boxcar.families.second_stages.registry import KINDS


def compile_for_whole_images(job: Job, graph: Path) -> Manifest:
    """Builds it as a second stage, and then gives it the labels and options of its one row."""
    (asked,), settings = job.heads, job.settings
    plain = settings.updated(**dict.fromkeys(OPTION_NAMES))
    built = compile_job(replace(job, settings=plain), graph)
    threshold = threshold_of(built.heads[asked.key], settings.threshold)
    stage = SecondStage(
        asked.key, asked.task, KINDS[asked.task].gives, threshold=threshold, values=built.labels
    )
    labels = built.labels if asked.task == "classify" else (IMAGE_LABEL,)
    if threshold is not None:
        labels = (*labels, NO_CLASS_LABEL)
    defaults = default_options(settings, labels, Options(confidence=0))
    return replace(built, whole_image=stage, labels=labels, defaults=defaults)
