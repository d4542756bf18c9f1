"""The list of families, and finding which of them an export may belong to."""

from boxcar.core.contract import BOXES_TASK
from boxcar.core.errors import UsageError, nearest, quoted
from boxcar.families.detectors import (
    distance_bins,
    faces,
    finished,
    mmdeploy,
    owl,
    prior_boxes,
    queries,
    ssd,
    ultralytics,
    ultralytics_shapes,
    yolo,
    yolov5_undecoded,
)
from boxcar.families.export import Export
from boxcar.families.family import Family
from boxcar.families.layouts.family import InferredFamily

_ALL: tuple[type[Family], ...] = (
    ultralytics.UltralyticsRaw,
    ultralytics.UltralyticsEndToEnd,
    ultralytics.UltralyticsRtDetr,
    yolo.YoloV5,
    finished.YoloV7EndToEnd,
    yolo.Yolox,
    finished.RtDetr,
    queries.TransformersRtDetr,
    queries.RfDetr,
    queries.Detr,
    queries.DeformableDetr,
    distance_bins.DistanceBins,
    yolov5_undecoded.YoloV5Undecoded,
    ssd.Ssd,
    faces.Scrfd,
    faces.YuNet,
    prior_boxes.PriorBoxes,
    yolo.YoloLandmarks,
    finished.ClassFirstRows,
    finished.Torchvision,
    mmdeploy.MmDeploy,
    finished.TensorFlow,
    finished.EfficientNms,
    ultralytics_shapes.UltralyticsSegment,
    ultralytics_shapes.UltralyticsPose,
    ultralytics_shapes.UltralyticsObb,
    queries.RfDetrSegment,
    owl.Owl,
)
FAMILIES = {family.name: family for family in _ALL}

SHAPE_OUTPUTS = {"masks", "pred_masks", "detection_masks", "keypoints"}


def recognised(export: Export) -> list[Family]:
    """The families for which the file itself has evidence."""
    fitting = [family for kind in _ALL if (family := kind(export)).fits()]
    families = [each for each in fitting if _suits_task(each) and each.evidence()]
    # A layout that is inferred from shapes gives way to an exporter's fixed format.
    return [family for family in families if not isinstance(family, InferredFamily)] or families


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
    if isinstance(family, InferredFamily) and export.task == BOXES_TASK:
        return True  # forks that add landmarks often still call their task detection
    return export.task in (None, family.task)
