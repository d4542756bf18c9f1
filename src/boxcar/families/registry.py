"""The families, and choosing among them. A wrong guess gives plausible boxes, so none is made."""

from boxcar.core.errors import ModelError, UsageError, nearest, quoted
from boxcar.families.detr import Detr
from boxcar.families.export import Export, are_fractions, shape_text
from boxcar.families.family import Family
from boxcar.families.rfdetr import RfDetr
from boxcar.families.rtdetr import RtDetr
from boxcar.families.transformers_rtdetr import TransformersRtDetr
from boxcar.families.ultralytics_end2end import UltralyticsEndToEnd
from boxcar.families.ultralytics_raw import UltralyticsRaw
from boxcar.families.ultralytics_rtdetr import UltralyticsRtDetr
from boxcar.families.yolov5 import YoloV5
from boxcar.families.yolov7_end2end import YoloV7EndToEnd
from boxcar.families.yolox import Yolox

_ALL: tuple[type[Family], ...] = (
    UltralyticsRaw,
    UltralyticsEndToEnd,
    UltralyticsRtDetr,
    YoloV5,
    YoloV7EndToEnd,
    Yolox,
    RtDetr,
    TransformersRtDetr,
    RfDetr,
    Detr,
)
FAMILIES = {family.name: family for family in _ALL}

_TASKS = {
    "segment": "a segmentation model",
    "pose": "a pose model",
    "obb": "an oriented-box model",
    "classify": "a classifier",
}
_USE_A_DETECTOR = "boxcar serves upright boxes only. Export the detection variant of the model."


def recognise(export: Export, chosen: str | None) -> tuple[Family, list[str]]:
    """The export's family, and the evidence for it."""
    if chosen is not None:
        return _as_chosen(export, chosen), ["--family chose it"]
    if kind := _other_task(export):
        raise ModelError(f"it is {kind}. {_USE_A_DETECTOR}")

    fitting = [family for kind in _ALL if (family := kind(export)).fits()]
    readings = [(family, evidence) for family in fitting if (evidence := family.evidence())]
    if len(readings) == 1:
        return readings[0]
    if readings:
        names = " and ".join(family.name for family, _ in readings)
        flags = " or ".join(f"--family {family.name}" for family, _ in readings)
        raise ModelError(f"it reads as both {names}, which decode differently. Pass {flags}.")
    flags = " or ".join(f"--family {family.name}" for family in fitting)
    advice = f"If it is a custom export, pass {flags}." if fitting else "See docs/models.md."
    if kind := _resembled_task(export):
        raise ModelError(f"it looks like {kind}. {_USE_A_DETECTOR} {advice}")
    raise ModelError(f"its outputs ({_outputs(export)}) match no detector family. {advice}")


def _as_chosen(export: Export, name: str) -> Family:
    name = name.strip().lower()
    if name not in FAMILIES:
        raise UsageError(
            f"Unknown family {quoted(name)}. The nearest is {nearest(name, FAMILIES)}; "
            f"the families are {', '.join(FAMILIES)}."
        )
    family = FAMILIES[name](export)
    if not family.fits():
        raise ModelError(f"its outputs ({_outputs(export)}) do not fit {name}. Leave out --family.")
    return family


def _other_task(export: Export) -> str | None:
    outputs = export.outputs
    if task := _TASKS.get(export.metadata.get("task", "")):
        return task
    ranks = sorted(values.ndim for values in outputs.values())
    if ranks == [3, 4] or {"masks", "pred_masks"} & outputs.keys():
        return _TASKS["segment"]
    return _TASKS["pose"] if "keypoints" in outputs else None


def _resembled_task(export: Export) -> str | None:
    """For a file that no family claims and that carries no metadata."""
    if export.only_output(2):
        return _TASKS["classify"]
    if export.only_output(4):
        return "a semantic segmentation model or a backbone"
    dense = export.only_output(3)
    if dense and export.strides_for(dense[1].shape[2]):
        extra = export.joined_parts > 2 or not are_fractions(dense[1][:, 4:])
        return "a pose, segmentation or oriented-box model, with extra channels" if extra else None
    return None


def _outputs(export: Export) -> str:
    return ", ".join(f"{name} {shape_text(values)}" for name, values in export.outputs.items())
