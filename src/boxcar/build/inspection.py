"""What boxcar takes a model file to be, and what a build would do to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike

from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.build.labels import NO_SOURCE, labels_for
from boxcar.build.settings import BuildSettings
from boxcar.build.sources import resolve_model
from boxcar.compiler.rewrite import Rewritten, rewrite
from boxcar.compiler.verify import verified_rewrite
from boxcar.core.geometry import Resize
from boxcar.families.analysis import Analysis, about, analyse
from boxcar.families.family import Recipe
from boxcar.families.inputs import dims_text
from boxcar.graph.model_file import load_model


@dataclass(frozen=True)
class Inspection:
    file: str
    family: str
    evidence: list[str]
    input: str
    width: int
    height: int
    resize: str
    rectangular: bool
    batches: bool
    classes: int | None
    labels: tuple[str, ...]
    labels_from: str
    changes: list[str]
    tensorrt_obstacles: list[str]


def inspect_model(model: str | PathLike[str] | None, settings: BuildSettings) -> Inspection:
    path = resolve_model(model)
    with about(path):
        analysis = analyse(path, load_model(path), settings.overrides("cpu"))
        labels = labels_for(analysis.family, settings.labels)
        rewritten = verified_rewrite(analysis)
    for_gpu = rewrite(analysis, replace(rewritten.resize, rectangular=False), batches=True)
    image, named = analysis.inputs.image, labels.source != NO_SOURCE
    return Inspection(
        file=str(path),
        family=analysis.family.name,
        evidence=analysis.evidence,
        input=f"{image.name} {image.dtype} {dims_text(image.dims)}",
        width=rewritten.resize.width,
        height=rewritten.resize.height,
        resize=rewritten.resize.mode,
        rectangular=rewritten.resize.rectangular,
        batches=rewritten.batches,
        classes=len(labels.names) if named else analysis.family.classes(),
        labels=labels.names if named else (),
        labels_from=labels.source,
        changes=_changes(analysis, rewritten),
        tensorrt_obstacles=tensorrt_obstacles(for_gpu.model),
    )


def _changes(analysis: Analysis, rewritten: Rewritten) -> list[str]:
    if not rewritten.batches:
        batch = "it runs unbatched: a batch cannot be shown to equal its images alone"
    elif fixed := analysis.inputs.fixed_batch:
        batch = f"the batch, fixed at {fixed}, becomes dynamic; verified equal to images alone"
    else:
        batch = "the batch stays dynamic; verified equal to images alone"
    nms = "with NMS in the last step" if analysis.family.nms else "which need no NMS"
    return [
        f"it takes UINT8 RGB pixels, and makes {_input_text(analysis.recipe)} of them itself",
        *(f"it computes {port.name} itself" for port in analysis.inputs.others),
        f"it gives the best {rewritten.candidates} candidates, {nms}",
        batch,
        _shape_text(rewritten.resize),
    ]


def _input_text(recipe: Recipe) -> str:
    mean, std = (",".join(f"{v:g}" for v in dict.fromkeys(x)) for x in (recipe.mean, recipe.std))
    return f"({recipe.channel_order.upper()} - {mean}) / {std}"


def _shape_text(resize: Resize) -> str:
    if resize.rectangular:
        return "on a CPU, its input follows each image's shape"
    return f"its input is always {resize.width}x{resize.height}"
