"""Recognising a model that gives a map of the image, which boxcar does not serve."""

from boxcar.core.arrays import Array
from boxcar.families.export import SELECTING_OPERATORS, Export, outputs_text

_MIN_STRIDE_OF_BOXES = 8
_MAX_ASPECT_ERROR = 0.1  # as a graph may round its sides to whole patches
_ARCHITECTURES = {
    "ForDepthEstimation": "a depth model",
    "ForSemanticSegmentation": "a semantic segmentation model",
}


def dense_map_refusal(export: Export) -> str | None:
    """The message for a depth or a semantic segmentation model. None for any other."""
    if (kind := _kind_of(export)) is None:
        return None
    return (
        f"it looks like {kind}, as it gives a map of the image ({outputs_text(export)}). boxcar "
        "does not serve this kind of model. It can run in the same Triton as a model of your "
        "own; see docs/serving.md."
    )


def _kind_of(export: Export) -> str | None:
    if export.operators & {*SELECTING_OPERATORS, "TopK"}:
        return None
    outputs = export.outputs.values()
    strides = [_stride_of(each, export) for each in outputs]
    if not any(strides):
        return None
    named = str(export.config.get("architectures"))
    if kind := next((kind for end, kind in _ARCHITECTURES.items() if end in named), None):
        return kind
    # CenterNet's maps are fine too, but it has one for scores and others for sizes.
    are_alike = len({each.shape for each in outputs}) == 1
    coarsest = _MIN_STRIDE_OF_BOXES if are_alike else 2
    if not all(0 < stride < coarsest for stride in strides):
        return None
    if any("depth" in name.lower() for name in export.outputs):
        return "a depth model"
    return "a depth or a semantic segmentation model"


def _stride_of(values: Array, export: Export) -> float:
    """The input's pixels along one cell's side, or 0 if the output is no map of the input."""
    sides = values.shape[1:]
    if len(sides) not in (2, 3) or not all(sides):
        return 0
    for height, width in (sides[-2:], sides[:2]):
        down, across = export.height / height, export.width / width
        if abs(down / across - 1) < _MAX_ASPECT_ERROR:
            return float(down)
    return 0
