"""Which precision a detector runs in, and what a reduced one does to its boxes."""

from __future__ import annotations

import hashlib
import json
import logging

from boxcar.build.calibration import Calibration
from boxcar.build.choice import backends_allowed
from boxcar.build.cpu_trials import lazy_boxes_for
from boxcar.build.settings import BuildSettings
from boxcar.compiler.int8.search import TARGET_AGREEMENT, Quantised, quantise
from boxcar.compiler.pipeline import FEWER_COPIES
from boxcar.compiler.rewrite import Rewritten
from boxcar.core.agreement import agreement
from boxcar.core.cache import cache_entry
from boxcar.core.cpu_features import has_bf16, int8_sums_overflow
from boxcar.core.errors import ModelError, SettingError, UsageError, about_setting
from boxcar.core.files import write_atomically
from boxcar.core.manifest import Device, Precision
from boxcar.graph.model_file import digest, read_built, serialised
from boxcar.repository.step_code import source_code
from boxcar.steps.runtimes.runtime import Runtime

log = logging.getLogger(__name__)

_MIN_AGREEMENT = 0.8
_NOISE = 0.03  # how far agreement varies between two small samples of images


@about_setting("precision")
def choose_precision(settings: BuildSettings, device: Device) -> Precision:
    usual = backends_allowed(settings, device)[0]
    supported = usual.precisions
    precision = settings.precision or supported[0]
    if precision not in supported:
        where = usual.name if settings.backend else f"a {device.upper()}"
        if usual.trt_accelerator:
            where += " with --trt-accelerator"
        raise UsageError(f"On {where}, --precision is {' or '.join(supported)}; not {precision}.")
    if precision == "bf16" and not has_bf16():
        raise UsageError("This CPU has no BF16 instructions. Leave out --precision bf16.")
    if precision == "int8" and settings.calibration is None:
        raise UsageError("--precision int8 needs --calibration, a folder of typical images.")
    if settings.calibration is not None and precision not in ("int8", "bf16"):
        raise SettingError("--calibration goes with --precision int8 or bf16.", "calibration")
    return precision


@about_setting("precision")
def in_int8(
    verified: Rewritten, calibration: Calibration, confidence: float, device: Device
) -> Quantised:
    """Quantises the graph. The result is cached, because that takes minutes."""
    full_range = device == "gpu" or not int8_sums_overflow()
    if not full_range:
        log.warning("This CPU has no VNNI instructions, so INT8 gains less and keeps 7 bits.")
    parts = (
        digest(verified.model),
        verified.resize,
        *calibration.files,
        confidence,
        device,
        full_range,
    )
    folder = cache_entry("int8", hashlib.sha256(repr(parts).encode() + source_code()).hexdigest())
    graph, figures = folder / "model.onnx", folder / "result.json"
    try:
        result = Quantised(read_built(graph), *json.loads(figures.read_bytes()))
    except (OSError, ValueError):
        images = calibration.inputs(verified.resize)
        for_gpu, shapes = device == "gpu", verified.task.likeness
        lazy = None if for_gpu else lazy_boxes_for(verified, confidence)
        edits = FEWER_COPIES if verified.shortcuts and not for_gpu else ()
        result = quantise(
            verified.model, images, confidence, for_gpu, full_range, shapes, lazy, edits
        )
        write_atomically(graph, serialised(result.model))
        write_atomically(figures, json.dumps(result[1:]))
    log.info("%d of %d layers are in INT8.", result.int8_layers, result.layers)
    _report("int8", result.agreement, f"{result.held_out} images that it was not calibrated on")
    return result


@about_setting("precision")
def check_bf16(
    verified: Rewritten,
    reduced: Runtime,
    full: Runtime,
    calibration: Calibration | None,
    confidence: float,
) -> float | None:
    if calibration is None:
        log.warning("BF16 moves boxes and scores. Pass --calibration DIR to see by how much.")
        return None
    images = calibration.inputs(verified.resize)
    floor = confidence / 2
    pairs = ((reduced.candidates(each, floor), full.candidates(each, floor)) for each in images)
    agreed = agreement(pairs, confidence, verified.task.likeness)
    _report("bf16", agreed, f"{len(images)} images")
    return agreed


def _report(precision: Precision, agreed: float | None, images: str) -> None:
    """Logs the agreement with float, and refuses the build if it is too low."""
    if agreed is None:
        log.warning(
            "It finds nothing in %s, so %s could not be compared with float. Pass --calibration "
            "images that hold its objects.",
            images,
            precision.upper(),
        )
        return
    found = f"its {precision.upper()} detections agree {agreed:.1%} with float's on {images}"
    if agreed < _MIN_AGREEMENT:
        raise ModelError(
            f"{found}, which is a collapse. Calibrate on more typical images, or leave out "
            f"--precision {precision}."
        )
    level = logging.INFO if agreed >= TARGET_AGREEMENT - _NOISE else logging.WARNING
    log.log(level, "%s. `boxcar eval` gives its AP.", found[0].upper() + found[1:])
