"""What a kind of result must say about itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from boxcar.core.arrays import Array
from boxcar.core.contract import TensorSpec
from boxcar.core.detections import Detections
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.vision.nms import Aliases, Row

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

Colour = tuple[int, int, int]


class Task(ABC):
    name: ClassVar[str]
    columns: ClassVar[int]
    """In a row of candidates: x1, y1, x2, y2, score, class id, and then the task's own."""
    extra_outputs: ClassVar[tuple[TensorSpec, ...]] = ()
    """The ensemble's outputs beyond those that every detector has."""
    coco_iou_type: ClassVar[str]
    """How COCO's evaluation measures the overlap of two results."""

    @abstractmethod
    def describes(self, detections: Detections) -> bool:
        """Whether these detections hold this kind of result."""

    @abstractmethod
    def suppress(self, rows: Sequence[Row], options: Options, aliases: Aliases) -> Sequence[Row]:
        """Non-maximum suppression, on rows that come best first."""

    @abstractmethod
    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, limit: int
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        """The first `limit` rows that lie in the image, and their shapes in the image's pixels.

        The shapes are `boxes` and the extra outputs, by name.
        """

    @abstractmethod
    def draw(
        self,
        pen: ImageDraw,
        detections: Detections,
        scale: tuple[float, float],
        colours: Sequence[Colour],
        line_width: int,
    ) -> None:
        """Draws the shapes, without labels. `scale` is the picture's size over the image's."""
