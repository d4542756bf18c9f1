"""RF-DETR's segmentation: also `masks`, the logits of a mask for each query."""

from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.rfdetr import RfDetr
from boxcar.families.tail import Tail
from boxcar.vision.tasks.segment import Segment

_MASKS = "masks"


class RfDetrSegment(RfDetr):
    """Each query's mask is one prototype, and a row's weights pick only its own."""

    name = "rfdetr-segment"
    task = Segment.name

    def fits(self) -> bool:
        masks = self.export.outputs.get(_MASKS)
        return super().fits() and masks is not None and masks.shape[1:-2] == (self.queries,)

    def evidence(self) -> list[str]:
        return [*super().evidence(), "it gives a mask for each query"]

    def own_columns(self) -> int:
        return self.queries

    def write_tail(self, tail: Tail) -> Value:
        g, found = tail.graph, super().write_tail(tail)
        weights = g.to_float(g.op("Equal", g.unsqueeze(tail.picked, 2), range(self.queries)))
        return g.concat(found, weights)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        found = super().decode(outputs, width, height)
        best = np.argsort(-found[:, 4], kind="stable")[: 4 * self.queries]
        weights = np.eye(self.queries)[best // self.classes()]
        return np.hstack([found[best], weights])

    def prototypes_output(self) -> str:
        return _MASKS
