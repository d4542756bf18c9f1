"""The list of families, and telling which of them an export may belong to."""

from boxcar.core.contract import BOXES_TASK
from boxcar.core.errors import UsageError, nearest, quoted
from boxcar.families.class_first_rows import ClassFirstRows
from boxcar.families.deformable_detr import DeformableDetr
from boxcar.families.detr import Detr
from boxcar.families.distance_bins import DistanceBins
from boxcar.families.efficient_nms import EfficientNms
from boxcar.families.export import Export
from boxcar.families.family import Family
from boxcar.families.layouts.family import LaidOut
from boxcar.families.mmdeploy import MmDeploy
from boxcar.families.prior_boxes import PriorBoxes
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
from boxcar.families.yolo_landmarks import YoloLandmarks
from boxcar.families.yolov5 import YoloV5
from boxcar.families.yolov5_undecoded import YoloV5Undecoded
from boxcar.families.yolov7_end2end import YoloV7EndToEnd
from boxcar.families.yolox import Yolox
from boxcar.families.yunet import YuNet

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
    DeformableDetr,
    DistanceBins,
    YoloV5Undecoded,
    Ssd,
    Scrfd,
    YuNet,
    PriorBoxes,
    YoloLandmarks,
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

SHAPE_OUTPUTS = {"masks", "pred_masks", "detection_masks", "keypoints"}


def recognised(export: Export) -> list[Family]:
    """The families for which the file itself has evidence."""
    fitting = [family for kind in _ALL if (family := kind(export)).fits()]
    families = [each for each in fitting if _suits_task(each) and each.evidence()]
    # A layout is inferred from shapes, so it gives way to an exporter's exact contract.
    return [family for family in families if not isinstance(family, LaidOut)] or families


def named(name: str) -> type[Family]:
    name = name.strip().lower()
    if name not in FAMILIES:
        raise UsageError(
            f"Unknown family {quoted(name)}. The nearest is {nearest(name, FAMILIES)}; "
            f"the families are {', '.join(FAMILIES)}."
        )
    return FAMILIES[name]


def _suits_task(family: Family) -> bool:
    """Whether the family gives the export's task, and so drops no masks or keypoints."""
    export = family.export
    if family.task == BOXES_TASK:
        return export.task in (None, BOXES_TASK) and not SHAPE_OUTPUTS & export.outputs.keys()
    # Forks that add landmarks often still call their task detection.
    return export.task in (None, family.task, *[BOXES_TASK] * isinstance(family, LaidOut))
