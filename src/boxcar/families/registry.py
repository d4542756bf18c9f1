"""The families, and which of them an export may be. A wrong guess gives plausible boxes."""

from boxcar.core.errors import ModelError, UsageError, nearest, quoted
from boxcar.families.class_first_rows import ClassFirstRows
from boxcar.families.contracted import Contracted
from boxcar.families.detr import Detr
from boxcar.families.distance_bins import DistanceBins
from boxcar.families.efficient_nms import EfficientNms
from boxcar.families.export import SELECTING_OPERATORS, Export, are_fractions, outputs_text
from boxcar.families.family import Family
from boxcar.families.layouts.family import LaidOut
from boxcar.families.mmdeploy import MmDeploy
from boxcar.families.rfdetr import RfDetr
from boxcar.families.rtdetr import RtDetr
from boxcar.families.scrfd import Scrfd
from boxcar.families.ssd import Ssd
from boxcar.families.tensorflow import TensorFlow
from boxcar.families.torchvision import Torchvision
from boxcar.families.transformers_rtdetr import TransformersRtDetr
from boxcar.families.ultralytics_end2end import UltralyticsEndToEnd
from boxcar.families.ultralytics_raw import UltralyticsRaw
from boxcar.families.ultralytics_rtdetr import UltralyticsRtDetr
from boxcar.families.yolov5 import YoloV5
from boxcar.families.yolov5_undecoded import YoloV5Undecoded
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
    DistanceBins,
    YoloV5Undecoded,
    Ssd,
    Scrfd,
    ClassFirstRows,
    Torchvision,
    MmDeploy,
    TensorFlow,
    EfficientNms,
)
FAMILIES = {family.name: family for family in _ALL}

_TASKS = {
    "segment": "a segmentation model",
    "pose": "a pose model",
    "obb": "an oriented-box model",
    "classify": "a classifier",
}
_USE_A_DETECTOR = "boxcar serves upright boxes only. Export the detection variant of the model."
USE_A_CONTRACT = (
    "Describe its outputs with --contract FILE; `boxcar inspect MODEL --write-contract FILE` "
    "writes a first draft. See docs/contracts.md."
)


def recognised(export: Export) -> list[Family]:
    """The families that the file itself speaks for."""
    families = [family for kind in _ALL if (family := kind(export)).fits() and family.evidence()]
    # A layout is inferred from shapes, so it gives way to an exporter's exact contract.
    return [family for family in families if not isinstance(family, LaidOut)] or families


def offered(export: Export) -> list[Family]:
    """The one that the user chose, or else those that are recognised. Never none."""
    overrides = export.overrides
    if overrides.contract:
        return [Contracted(export)]
    if overrides.family:
        family = _as_chosen(export, overrides.family)
        if overrides.verify and (kind := _TASKS.get(export.metadata.get("task", ""))):
            raise ModelError(f"its metadata says that it is {kind}. {_USE_A_DETECTOR}")
        return [family]
    if kind := _other_task(export):
        raise ModelError(f"it is {kind}. {_USE_A_DETECTOR}")
    if families := recognised(export):
        return families
    seen = f"its outputs ({outputs_text(export)}) match no detector family."
    if kind := _resembled_task(export):
        seen += f" They look like those of {kind}. {_USE_A_DETECTOR} If it is a detector:"
    raise ModelError(f"{seen} {USE_A_CONTRACT}")


def _as_chosen(export: Export, name: str) -> Family:
    name = name.strip().lower()
    if name not in FAMILIES:
        raise UsageError(
            f"Unknown family {quoted(name)}. The nearest is {nearest(name, FAMILIES)}; "
            f"the families are {', '.join(FAMILIES)}."
        )
    family = FAMILIES[name](export)
    if not family.fits():
        raise ModelError(
            f"its outputs ({outputs_text(export)}) do not fit {name}. Leave out --family."
        )
    return family


def _other_task(export: Export) -> str | None:
    outputs = export.outputs
    if task := _TASKS.get(export.metadata.get("task", "")):
        return task
    ranks = sorted(values.ndim for values in outputs.values())
    has_prototypes = ranks == [3, 4] and not Ssd(export).fits()
    if has_prototypes or {"masks", "pred_masks", "detection_masks"} & outputs.keys():
        return _TASKS["segment"]
    return _TASKS["pose"] if "keypoints" in outputs else None


def _resembled_task(export: Export) -> str | None:
    """For a file that no family claims and that carries no metadata."""
    # Rows of detections have a number that the picture decides, and come from a selection.
    selects = export.operators & {*SELECTING_OPERATORS, "TopK"}
    if (table := export.only_output(2)) and len(table[1]) == 1 and not selects:
        return _TASKS["classify"]
    if export.only_output(4) and not selects:
        return "a semantic segmentation model or a backbone"
    dense = export.only_output(3)
    if dense and export.strides_for(dense[1].shape[2]):
        extra = export.joined_parts > 2 or not are_fractions(dense[1][:, 4:])
        return "a pose, segmentation or oriented-box model, with extra channels" if extra else None
    return None
