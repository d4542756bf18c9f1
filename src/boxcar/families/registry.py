"""The list of families, and telling which of them an export may belong to."""

from boxcar.core.contract import BOXES_TASK
from boxcar.core.errors import ModelError, UsageError, nearest, quoted
from boxcar.families.class_first_rows import ClassFirstRows
from boxcar.families.contracted import Contracted
from boxcar.families.detr import Detr
from boxcar.families.distance_bins import DistanceBins
from boxcar.families.efficient_nms import EfficientNms
from boxcar.families.export import SELECTING_OPERATORS, Export, outputs_text
from boxcar.families.family import Family
from boxcar.families.layouts.family import LaidOut
from boxcar.families.mmdeploy import MmDeploy
from boxcar.families.rfdetr import RfDetr
from boxcar.families.rfdetr_segment import RfDetrSegment
from boxcar.families.rtdetr import RtDetr
from boxcar.families.scrfd import Scrfd
from boxcar.families.ssd import Ssd
from boxcar.families.tensorflow import TensorFlow
from boxcar.families.torchvision import Torchvision
from boxcar.families.transformers_rtdetr import TransformersRtDetr
from boxcar.families.ultralytics_end2end import UltralyticsEndToEnd
from boxcar.families.ultralytics_obb import UltralyticsObb
from boxcar.families.ultralytics_pose import UltralyticsPose
from boxcar.families.ultralytics_raw import UltralyticsRaw
from boxcar.families.ultralytics_rtdetr import UltralyticsRtDetr
from boxcar.families.ultralytics_segment import UltralyticsSegment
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
    UltralyticsSegment,
    UltralyticsPose,
    UltralyticsObb,
    RfDetrSegment,
)
FAMILIES = {family.name: family for family in _ALL}

_SHAPE_OUTPUTS = {"masks", "pred_masks", "detection_masks", "keypoints"}
USE_A_CONTRACT = (
    "Describe its outputs with --contract FILE; `boxcar inspect MODEL --write-contract FILE` "
    "writes a first draft. See docs/contracts.md."
)


def recognised(export: Export) -> list[Family]:
    """The families for which the file itself has evidence."""
    fitting = [family for kind in _ALL if (family := kind(export)).fits()]
    families = [each for each in fitting if _suits_task(each) and each.evidence()]
    # A layout is inferred from shapes, so it gives way to an exporter's exact contract.
    return [family for family in families if not isinstance(family, LaidOut)] or families


def offered(export: Export) -> list[Family]:
    """The family that the user chose, or else those that are recognised.

    Raises if there is none.
    """
    overrides = export.overrides
    if overrides.contract:
        return [Contracted(export)]
    if overrides.family:
        family = _as_chosen(export, overrides.family)
        # A graph that was cut down to its boxes keeps its metadata, but then the names add up.
        names = export.literal("names")
        is_cut_down = isinstance(names, dict | list) and len(names) == family.classes()
        if overrides.verify and export.task not in (None, family.task) and not is_cut_down:
            raise ModelError(
                f"its metadata says that its task is {export.task}, and {family.name} is for "
                f"{family.task}. Leave out --family."
            )
        return [family]
    if families := recognised(export):
        return families
    seen = f"its outputs ({outputs_text(export)}) match no detector family."
    if kind := _resembled(export):
        seen += f" It looks like {kind}. Otherwise:"
    raise ModelError(f"{seen} {USE_A_CONTRACT}")


def _suits_task(family: Family) -> bool:
    """Whether the family gives the export's task.

    It must not drop masks or keypoints in silence.
    """
    export = family.export
    has_shapes = bool(_SHAPE_OUTPUTS & export.outputs.keys())
    return export.task in (None, family.task) and not (has_shapes and family.task == BOXES_TASK)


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


def _resembled(export: Export) -> str | None:
    """Names the kind of model that a file resembles, when no family fits it."""
    # Rows of detections have a number that the picture decides, and come from a selection.
    selects = export.operators & {*SELECTING_OPERATORS, "TopK"}
    table = export.only_output(2)
    if export.task == "classify" or (table and len(table[1]) == 1 and not selects):
        return "a classifier, which finds no objects"
    if export.only_output(4) and not selects:
        return "a semantic segmentation model or a backbone, which finds no objects"
    ranks = sorted(values.ndim for values in export.outputs.values())
    if _SHAPE_OUTPUTS & export.outputs.keys() or ranks == [3, 4]:
        return "a segmentation or pose model in a form that docs/models.md does not list"
    return None
