"""The list of families, and finding which of them an export may belong to."""

from boxcar.core.contract import BOXES_TASK
from boxcar.core.errors import UsageError, nearest, quoted
from boxcar.families.detectors.distance_bins import DistanceBins
from boxcar.families.detectors.faces import Scrfd, YuNet
from boxcar.families.detectors.finished import (
    ClassFirstRows,
    EfficientNms,
    RtDetr,
    TensorFlow,
    Torchvision,
    YoloV7EndToEnd,
)
from boxcar.families.detectors.mmdeploy import MmDeploy
from boxcar.families.detectors.prior_boxes import PriorBoxes
from boxcar.families.detectors.queries import (
    DeformableDetr,
    Detr,
    RfDetr,
    RfDetrSegment,
    TransformersRtDetr,
)
from boxcar.families.detectors.ssd import Ssd
from boxcar.families.detectors.ultralytics import (
    UltralyticsEndToEnd,
    UltralyticsRaw,
    UltralyticsRtDetr,
)
from boxcar.families.detectors.ultralytics_shapes import (
    UltralyticsObb,
    UltralyticsPose,
    UltralyticsSegment,
)
from boxcar.families.detectors.yolo import YoloLandmarks, YoloV5, Yolox
from boxcar.families.detectors.yolov5_undecoded import YoloV5Undecoded
from boxcar.families.export import Export
from boxcar.families.family import Family
from boxcar.families.layouts.family import LaidOut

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
    # A layout that is inferred from shapes gives way to an exporter's fixed format.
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
    if isinstance(family, LaidOut) and export.task == BOXES_TASK:
        return True  # forks that add landmarks often still call their task detection
    return export.task in (None, family.task)
