"""What boxcar takes a model file to be, and what a build would do to it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import cv2

from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.build.compiling import Job
from boxcar.build.draft import draft_contract
from boxcar.build.examination import Examination, examine
from boxcar.build.export_detections import detected
from boxcar.build.labels import NO_SOURCE
from boxcar.build.overriding import overrides_of
from boxcar.build.prompts.encoding import text_encoder_of
from boxcar.build.samples import Samples, picture_in
from boxcar.build.settings import BuildSettings, ReadingSettings
from boxcar.build.sources import resolve_model
from boxcar.build.tasks import heads_of, threshold_of
from boxcar.compiler.rewrite import Rewritten, rewrite
from boxcar.compiler.verify import verified_rewrite
from boxcar.core.errors import FileError, UsageError
from boxcar.core.files import write_atomically
from boxcar.core.geometry import CENTRED_MODES, Resize
from boxcar.core.manifest import Limits
from boxcar.core.second_stage import Head
from boxcar.families.analysis import Analysis, about
from boxcar.families.family import Open
from boxcar.families.inputs import dims_text
from boxcar.families.photos.built_in import photo_files
from boxcar.families.second_stages.heads import Heads
from boxcar.families.second_stages.kind import HeadSettings
from boxcar.graph.model_file import load_model
from boxcar.vision.bitmap import swap_red_and_blue
from boxcar.vision.decode import decode
from boxcar.vision.draw import draw

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspection:
    """What `boxcar inspect` prints of one model. The fields are the keys of its `--json`."""

    file: str
    family: str
    task: str
    evidence: list[str]
    input: str
    width: int
    height: int
    resize: str
    rectangular: bool
    batches: bool
    columns: int
    classes: int | None
    labels: tuple[str, ...]
    labels_from: str
    changes: list[str]
    tensorrt_obstacles: list[str]
    confirmed: bool
    assumed: dict[Open, str]
    recipes: list[dict[str, Any]]
    """Each recipe that was scored on annotations, with its AP."""
    heads: dict[str, Head]


def inspect_model(
    model: str | PathLike[str] | None, settings: BuildSettings, drawing: Path | None = None
) -> Inspection:
    """Examines one model. It also writes the first sample to `drawing`, with its boxes."""
    if drawing and settings.whole_image_task:
        raise UsageError(f"--draw shows boxes, and a model that is to {settings.task} has none.")
    return inspect_job(job_to_inspect(model, settings), drawing)


def job_to_inspect(
    model: str | PathLike[str] | None, settings: BuildSettings, heads: Sequence[HeadSettings] = ()
) -> Job:
    """A job for the CPU, with only the settings that say how the model is read.

    `classes` is one of them, as it holds the phrases of a detector with text prompts.
    """
    keys = {*ReadingSettings.model_fields, "classes"}
    reading = {key: value for key, value in settings.given().items() if key in keys}
    return Job.of(model, settings.of(reading | {"device": "cpu"}), heads)


def inspect_job(job: Job, drawing: Path | None = None) -> Inspection:
    path, samples = job.path, job.samples
    with about(path):
        examination = examine(path, job.model, job.settings, job.overrides, samples, job.heads)
        analysis, labels = examination.analysis, examination.labels
        rewritten = verified_rewrite(analysis)
    heads = analysis.family.heads() if isinstance(analysis.family, Heads) else {}
    if whole_image_task := job.settings.whole_image_task:
        threshold_of(heads[job.heads[0].key], job.settings.threshold)
    examination.warn()
    if drawing:
        _draw(examination, rewritten.resize, samples, drawing)
    for_gpu = rewrite(analysis, replace(rewritten.resize, rectangular=False), batches=True)
    image, named = analysis.inputs.image, labels.source != NO_SOURCE
    return Inspection(
        file=str(path),
        family=analysis.family.name,
        task=whole_image_task or analysis.family.task,
        evidence=examination.evidence(),
        input=f"{image.name} {image.dtype} {dims_text(image.dims)}",
        width=rewritten.resize.width,
        height=rewritten.resize.height,
        resize=rewritten.resize.mode,
        rectangular=rewritten.resize.rectangular,
        batches=rewritten.batches,
        columns=rewritten.columns,
        classes=len(labels.names) if named else analysis.family.classes(),
        labels=labels.names if named else (),
        labels_from=labels.source,
        changes=_changes(analysis, rewritten, "image" if whole_image_task else "crop"),
        tensorrt_obstacles=tensorrt_obstacles(for_gpu.model),
        confirmed=examination.is_confirmed,
        assumed=examination.assumptions(),
        recipes=[each._asdict() for each in examination.tried],
        heads=heads,
    )


def write_draft(model: str | PathLike[str] | None, settings: BuildSettings, file: Path) -> None:
    if heads_of(settings):
        raise UsageError("A contract describes a detector. Leave out --write-contract, or --task.")
    if file.exists():
        raise UsageError(f"{file} is there already. Remove it, or name another file.")
    overrides, samples = overrides_of(settings, "cpu"), Samples.of(settings)
    path = resolve_model(model, settings.exporter_python)
    with about(path):
        if text_encoder_of(path, export := load_model(path)):
            raise UsageError("A contract cannot describe text prompts. Leave out --write-contract.")
        draft = draft_contract(path, export, overrides, samples)
    _write(file, draft.encode())


def _draw(examination: Examination, resize: Resize, samples: Samples, drawing: Path) -> None:
    analysis, file = examination.analysis, next(iter(samples.photos), None)
    if drawing.exists() and any(map(drawing.samefile, samples.files)):
        raise UsageError(f"--draw {drawing} would write over a sample. Name another file.")
    picture = picture_in(file) if file else decode(photo_files()[0], Limits())
    options = analysis.family.default_options()
    names = examination.labels.names
    found = detected(analysis, analysis.verdict.reading, resize, picture, names, options)
    drawn = swap_red_and_blue(draw(picture.pixels, found))
    _write(drawing, cv2.imencode(drawing.suffix, drawn)[1].tobytes())
    log.info("Drew %d boxes on %s, in %s.", len(found), file or "a built-in photo", drawing)


def _write(file: Path, content: bytes) -> None:
    try:
        write_atomically(file, content)
    except OSError as error:
        raise FileError(f"Cannot write {file}: {error.strerror}.") from error


def _changes(analysis: Analysis, rewritten: Rewritten, picture: str) -> list[str]:
    if not rewritten.batches:
        batch = "it runs unbatched: a batch cannot be shown to equal its images alone"
    elif fixed := analysis.inputs.fixed_batch:
        batch = f"the batch, fixed at {fixed}, becomes dynamic; verified equal to images alone"
    else:
        batch = "the batch stays dynamic; verified equal to images alone"
    candidates = f"the best {rewritten.candidates} candidates"
    if rewritten.best_scores:
        candidates = f"every candidate over the threshold (on a GPU, {candidates})"
    nms = "with NMS in the last step" if analysis.family.nms else "which need no NMS"
    return [
        f"it takes UINT8 RGB pixels, and makes {analysis.recipe.input_text()} of them itself",
        *(f"it computes {port.name} itself" for port in analysis.inputs.others),
        *([] if isinstance(analysis.family, Heads) else [f"it gives {candidates}, {nms}"]),
        batch,
        _shape_text(rewritten.resize),
        *_cropping_text(rewritten.resize, picture),
    ]


def _cropping_text(resize: Resize, picture: str) -> list[str]:
    if resize.mode == "center-crop":
        return [
            f"it sees only the centre of each {picture}, which cuts the ends off a standing "
            "person; `resize: stretch` keeps them"
        ]
    if resize.mode in CENTRED_MODES and resize.kept < 1:
        return [f"it sees only the central {resize.kept:.0%} of each {picture}"]
    return []


def _shape_text(resize: Resize) -> str:
    if resize.rectangular:
        return "on a CPU, its input follows each image's shape"
    return f"its input is always {resize.width}x{resize.height}"
