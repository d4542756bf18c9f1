"""Turning one model file into its verified graph and its manifest."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from boxcar.backends.backend import Backend, CpuBackend
from boxcar.backends.registry import BACKENDS
from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.build import serving_settings as serving
from boxcar.build.calibration import Calibration
from boxcar.build.checkpoints.exporting import digest_of
from boxcar.build.choice import backends_allowed, choose_device
from boxcar.build.cpu_trials import CpuTrials
from boxcar.build.examination import examine
from boxcar.build.labels import NO_SOURCE
from boxcar.build.overriding import overrides_of
from boxcar.build.precision import check_bf16, choose_precision, in_int8
from boxcar.build.prompts.encoding import text_encoder_of
from boxcar.build.samples import Samples
from boxcar.build.settings import BuildSettings
from boxcar.build.sources import resolve_model
from boxcar.build.tasks import check_against_outputs, heads_of
from boxcar.build.tuning import fit_batching, fix_batch_at_one
from boxcar.compiler.network import precision_of
from boxcar.compiler.rewrite import Rewritten
from boxcar.compiler.verify import canvas, verified_rewrite
from boxcar.core.class_names import listed, named_after
from boxcar.core.cores import usable_cores
from boxcar.core.cpu_features import int8_sums_overflow
from boxcar.core.files import sha256_of
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Device, Limits, Manifest, Precision
from boxcar.core.phrases import Phrases
from boxcar.families.analysis import about
from boxcar.families.loaded import has_dets
from boxcar.families.overrides import Overrides
from boxcar.families.second_stages.dictionaries import dictionary_of
from boxcar.families.second_stages.heads import Heads
from boxcar.families.second_stages.kind import HeadSettings
from boxcar.families.second_stages.read import Reader
from boxcar.families.tail import MAX_CANDIDATES
from boxcar.graph.model_file import digest, json_beside, load_model, serialised
from boxcar.repository.step_code import source_code, this_boxcar

log = logging.getLogger(__name__)

_WORTHWHILE_SPEED_UP = 1.1
# A build depends on what these files hold, and not on where they are.
_FILE_SETTINGS = {"labels", "calibration", "anchors", "contract", "sample", "annotations"}


@dataclass(frozen=True)
class Job:
    """Everything that the build of one model depends on, checked and loaded.

    A pipeline has one for each of its models. The builder compares its `fingerprint` with the
    stored version's, and calls `compile_job` only if they differ.
    """

    path: Path
    model: ir.Model
    settings: BuildSettings
    device: Device
    precision: Precision
    calibration: Calibration | None
    overrides: Overrides
    samples: Samples
    heads: tuple[HeadSettings, ...]
    """The heads of a model that finds no objects. A detector has none."""
    entry: str | None = None
    """The key of its entry, if it is a detector under a pipeline's `then`."""

    @classmethod
    def of(
        cls,
        model: str | os.PathLike[str] | None,
        settings: BuildSettings,
        heads: Sequence[HeadSettings] = (),
    ) -> Job:
        """Checks the settings, and loads the model."""
        heads = heads or heads_of(settings)
        device = choose_device(settings)
        precision = choose_precision(settings, device)
        folder = settings.calibration
        calibration = None if folder is None else Calibration.found_in(folder)
        overrides, samples = overrides_of(settings, device), Samples.of(settings)
        path = resolve_model(model, settings.exporter_python)
        with about(path):
            export = load_model(path)
            for head in heads:
                check_against_outputs(head, [str(each.name) for each in export.graph.outputs])
            heads = tuple(_with_dictionary(each, path, export) for each in heads)
            job = cls(
                path, export, settings, device, precision, calibration, overrides, samples, heads
            )
            job.fingerprint  # noqa: B018  # before the examination edits the model
        return job

    @property
    def text_encoder(self) -> Path | None:
        return text_encoder_of(self.path, self.model)

    @cached_property
    def text_encoder_sha256(self) -> str | None:
        return digest_of(self.text_encoder) if self.text_encoder else None

    @cached_property
    def fingerprint(self) -> str:
        parts = (
            digest(self.model),
            self.text_encoder_sha256,
            json_beside(self.path, "config.json"),
            json_beside(self.path, "preprocessor_config.json"),
            json_beside(self.path, "pipeline.json") if has_dets(self.model) else {},
            self.overrides,
            self.samples.digest(),
            _content_of(self.settings.labels),
            [_content_of(each.labels) for each in self.heads],
            [replace(each, labels=None) for each in self.heads],
            self.calibration and list(self.calibration.files),
            self.settings.model_dump(exclude={*_FILE_SETTINGS, "reset", "exporter_python"}),
            self.device,
            backends_allowed(self.settings, self.device)[0].label,
            usable_cores(),
            self.precision == "int8" and int8_sums_overflow(),
        )
        return hashlib.sha256(repr(parts).encode() + source_code()).hexdigest()


def _with_dictionary(head: HeadSettings, path: Path, model: ir.Model) -> HeadSettings:
    if head.task != Reader.name:
        return head
    return replace(head, dictionary=dictionary_of(head.labels, path, model.metadata_props))


def _content_of(labels: tuple[str, ...] | str | None) -> object:
    """A file's bytes, or else the labels themselves."""
    path = Path(labels if isinstance(labels, str) else "").expanduser()
    return path.read_bytes() if path.is_file() else labels


def compile_job(job: Job, graph: Path) -> Manifest:
    """Writes the verified graph to `graph`, and returns what goes with it."""
    settings = job.settings
    examination = examine(job.path, job.model, settings, job.overrides, job.samples, job.heads)
    examination.refuse_a_guess()
    analysis, labels = examination.analysis, examination.labels
    family = analysis.family
    names, is_unnamed = labels.names, NO_SOURCE in labels.source
    if is_unnamed and job.entry:
        names = named_after(job.entry, names)
    defaults = serving.default_options(settings, names, family.default_options())
    inputs = "images" if settings.whole_image_task else "crops"
    what = f"to {family.describe()} {inputs}" if job.heads else f"of the {family.name} family"
    log.info("Building %s, %s, for the %s.", job.path.name, what, job.device.upper())
    for line in examination.table():
        log.info("%s", line)
    examination.warn()
    if is_unnamed and job.entry:
        log.info("It names no classes, so they are %s. Its `labels` can name them.", listed(names))
    elif is_unnamed:
        log.warning("It names no classes, so labels are ids. Pass --labels FILE or --labels coco.")

    rewritten = verified_rewrite(analysis)
    if not rewritten.batches:
        log.warning("A batch cannot be shown to equal its images, so the graph runs unbatched.")
    batching = fit_batching(settings, job.device, rewritten)
    if job.device == "gpu" and batching.max_batch == 1:
        fix_batch_at_one(rewritten.model)
    backend, model, agreement = _for_device(job, rewritten, defaults.confidence)
    graph.write_bytes(serialised(model))
    is_cut = job.device == "gpu" and rewritten.candidates == MAX_CANDIDATES
    manifest = Manifest(
        name=settings.name,
        family=family.name,
        task=family.task,
        fingerprint=job.fingerprint,
        backend=backend.name,
        device=job.device,
        trt_accelerator=backend.trt_accelerator,
        precision=_precision_built(job, model),
        whole_in_tensorrt=job.device == "gpu" and not tensorrt_obstacles(model),
        agreement=agreement,
        resize=_as_served(rewritten.resize, job),
        candidates=rewritten.candidates,
        prototypes=rewritten.prototype_shape,
        candidate_limit=MAX_CANDIDATES if is_cut else None,
        columns=rewritten.columns,
        nms=family.nms,
        batching=batching,
        limits=Limits(),
        defaults=defaults,
        labels=names,
        graph_sha256=sha256_of(graph),
        built_by=this_boxcar(),
        heads=family.heads() if isinstance(family, Heads) else {},
        text_encoder_sha256=job.text_encoder_sha256 if isinstance(names, Phrases) else None,
    )
    return serving.with_settings(manifest, settings.updated(max_batch=batching.max_batch))


def _as_served(resize: Resize, job: Job) -> Resize:
    """Limits a low precision to a few padded shapes, as it is faster only on compiled ones."""
    pads = resize.rectangular and resize.mode in ("letterbox", "top-left")
    return replace(resize, few_shapes=pads and job.precision in ("bf16", "int8"))


def _for_device(
    job: Job, verified: Rewritten, confidence: float
) -> tuple[Backend, ir.Model, float | None]:
    """The backend, its graph, and how far a reduced precision agrees with float."""
    allowed = backends_allowed(job.settings, job.device)
    usual = allowed[0].for_graph(verified.model, job.precision)
    model, agreement = verified.model, None
    if job.precision == "int8" and job.calibration:
        quantised = in_int8(verified, job.calibration, confidence, job.device)
        model, agreement = quantised.model, quantised.agreement
    if not isinstance(usual, CpuBackend):
        return usual, model, agreement

    trials = CpuTrials(verified, confidence)
    full = trials.fastest(allowed if job.precision == "fp32" else BACKENDS)
    if job.precision == "fp32":
        return full.backend, trials.with_optional_masks(full), None
    loaded = trials.reduced(usual, model, job.precision)
    reduced = loaded.runtime
    if job.precision == "bf16":
        agreement = check_bf16(verified, reduced, full.runtime, job.calibration, confidence)
    reduced(canvas(verified.resize)[None])  # its first run compiles it, which is not to be timed
    times = trials.best_times({"full": full.runtime, "reduced": reduced})
    gain = times["full"] / times["reduced"]
    level = logging.INFO if gain >= _WORTHWHILE_SPEED_UP else logging.WARNING
    log.log(level, "In %s it runs at %.2f times FP32's speed here.", job.precision.upper(), gain)
    return usual, trials.with_optional_masks(loaded, job.precision), agreement


def _precision_built(job: Job, model: ir.Model) -> Precision:
    """The precision that really runs. An export may have its own, but a CPU runs FP16 as FP32."""
    own = precision_of(model)
    if own == "fp32" or (own == "fp16" and job.device == "cpu") or job.precision == "bf16":
        return job.precision
    return own
