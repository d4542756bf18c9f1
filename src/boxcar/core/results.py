"""From an ensemble's output tensors to `Detections`, however they arrived."""

from collections.abc import Mapping

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import OUTPUTS
from boxcar.core.detections import Detections
from boxcar.core.errors import ServerError


def detections_from(tensors: Mapping[str, Array], model: str) -> Detections:
    """Its arrays are copies, which the caller may write to."""
    if any(spec.name not in tensors for spec in OUTPUTS):
        raise ServerError(f"{model} is not a boxcar detector. Check the model's name.")
    width, height = tensors["size"].tolist()
    return Detections(
        boxes=np.array(tensors["boxes"], np.float32),
        scores=np.array(tensors["scores"], np.float32),
        class_ids=np.array(tensors["class_ids"], np.int32),
        labels=np.array([label.decode() for label in tensors["labels"]], dtype=object),
        size=(width, height),
        masks=_masks(tensors),
        keypoints=_floats(tensors, "keypoints"),
        corners=_floats(tensors, "corners"),
    )


def _masks(tensors: Mapping[str, Array]) -> Array | None:
    """A request that leaves them out gets empty strings."""
    masks = tensors.get("masks")
    if masks is None or not all(masks):
        return None
    return np.array([counts.decode() for counts in masks], dtype=object)


def _floats(tensors: Mapping[str, Array], name: str) -> Array | None:
    return np.array(tensors[name], np.float32) if name in tensors else None
