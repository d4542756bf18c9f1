"""Building a pipeline's second stages, each as a detector is built."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2

from boxcar.build.calibration import MAX_IMAGES, MIN_IMAGES, Calibration
from boxcar.build.compiling import Job, compile_job
from boxcar.build.pipelines.errors import errors_in
from boxcar.build.pipelines.file import PipelineFile
from boxcar.build.pipelines.links import Detector, for_crops_of, stage_of, stages_of
from boxcar.build.pipelines.models import models_of
from boxcar.build.prompts.encoding import scoring_of
from boxcar.build.settings import BuildSettings
from boxcar.core.arrays import Pixels
from boxcar.core.candidates import Candidates
from boxcar.core.contract import TEXT_KEY
from boxcar.core.detections import detections_from
from boxcar.core.errors import ModelError
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import SecondStage
from boxcar.families.analysis import about
from boxcar.steps.postprocess import Postprocessor
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime
from boxcar.steps.second_stages import Level, SecondStages
from boxcar.vision.bitmap import swap_red_and_blue
from boxcar.vision.resize import fit

_PLACEMENT = ("backend", "device", "trt_accelerator")
_CROPS_AN_IMAGE = 8


def stage_jobs(file: PipelineFile, first: Job) -> dict[str, Job]:
    """Finds and loads each stage's model, so that a wrong path fails before any build."""
    jobs = {}
    for model in models_of(file):
        entry = model.first
        with errors_in(entry.place):
            jobs[entry.key] = Job.of(entry.model, _inheriting(model.settings, first), model.heads)
    return jobs


def pipeline_fingerprint(first: Job, file: PipelineFile, jobs: Mapping[str, Job]) -> str:
    parts = [(entry.key, entry.parent, entry.keys) for entry in file.entries]
    models = [job.fingerprint for job in (first, *jobs.values())]
    return hashlib.sha256(repr((models, parts)).encode()).hexdigest()


def with_stages(
    manifest: Manifest,
    graph: Path,
    others: Mapping[str, Path],
    file: PipelineFile,
    jobs: Mapping[str, Job],
) -> tuple[Manifest, dict[str, Path]]:
    """Builds each stage beside the first detector's graph. Returns their graphs too, by key.

    `others` are the first detector's further graphs, and are among those that it returns.
    """
    graphs = dict(others)
    detectors: dict[str | None, Detector] = {None: Detector.of(manifest)}
    for model in models_of(file):
        entry = model.first
        stage = stage_of(model, jobs[entry.key], detectors)
        job = for_crops_of(stage, jobs[entry.key])
        graphs[entry.key] = graph.with_name(f"then-{entry.key}.onnx")
        with errors_in(entry.place), about(job.path):
            if job.calibration and not model.settings.calibration:
                crops = _crops_in(job.calibration, stage, manifest, graph, graphs)
                job = replace(job, calibration=_saved(crops, graph.with_name(entry.key)))
            built = compile_job(job, graphs[entry.key])
        stages = stages_of(stage, model, Detector.of(built), built.heads, detectors)
        models = manifest.then_models | {stage.key: built}
        manifest = replace(manifest, then=(*manifest.then, *stages), then_models=models)
    # The last step now decodes images too.
    batching = replace(
        manifest.batching, postprocess_instances=manifest.batching.preprocess_instances
    )
    return replace(manifest, batching=batching), graphs


def _inheriting(own: BuildSettings, first: Job) -> BuildSettings:
    """A stage runs where and how the first detector does, unless it says otherwise."""
    given, above = own.given(), first.settings.given() | {"device": first.device}
    keys = ["exporter_python"]
    if not given.keys() & _PLACEMENT:
        keys += [*_PLACEMENT, "precision"]
    inherited: dict[str, Any] = {key: above[key] for key in keys if key in above}
    if (inherited | given).get("precision") in ("int8", "bf16") and "calibration" in above:
        inherited["calibration"] = above["calibration"]
    return own.of(inherited | given)


def _crops_in(
    photos: Calibration,
    stage: SecondStage,
    manifest: Manifest,
    first: Path,
    graphs: Mapping[str, Path],
) -> Iterator[Pixels]:
    """The crops that the stage would get from these photos. `manifest` has the earlier stages."""
    detectors = tuple(each for each in manifest.then if each.gives == "objects")
    runtimes = {
        key: OnnxRuntime(graphs[key] if key else first, 1)
        for key in (None, *(s.key for s in detectors))
    }

    def run(key: str | None, inputs: Iterable[Pixels]) -> Iterator[Candidates]:
        floor = (manifest.then_models[key] if key else manifest).defaults.lowest_confidence
        return (runtimes[key].candidates(pixels[None], floor) for pixels in inputs)

    scoring = None
    if manifest.text_encoder_sha256 and manifest.labels:
        scoring = scoring_of(manifest.labels, graphs[TEXT_KEY])
    stages = SecondStages(replace(manifest, then=detectors), run)
    postprocess = Postprocessor(manifest.task, manifest.nms, manifest.labels)
    for picture in photos.pictures():
        pixels, geometry = fit(picture, manifest.resize, manifest.defaults.region)
        rows = next(run(None, [pixels]))
        outputs = postprocess(scoring(rows) if scoring else rows, geometry, manifest.defaults)
        found = detections_from(outputs, manifest.name)
        level = stages.levels(Level(found), picture.whole_pixels, masks=False)[stage.parent]
        for row in level.rows_for(stage)[:_CROPS_AN_IMAGE]:
            yield level.cut(picture.pixels, row, stage).pixels


def _saved(crops: Iterable[Pixels], folder: Path) -> Calibration:
    folder.mkdir()
    count = 0
    for count, crop in enumerate(islice(crops, 4 * MAX_IMAGES), 1):
        cv2.imwrite(str(folder / f"{count}.png"), swap_red_and_blue(crop))
    if count < MIN_IMAGES:
        raise ModelError(
            f"the calibration images hold {count} of its objects, and it needs {MIN_IMAGES}. Add "
            "more, give it a folder of crops as --calibration, or set its --precision to fp32."
        )
    return Calibration.found_in(folder)
