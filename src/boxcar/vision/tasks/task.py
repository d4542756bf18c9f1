"""The interface of a task, which is one kind of result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.contract import TensorSpec
from boxcar.core.detections import Detections
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.vision.nms import Aliases, Row

if TYPE_CHECKING:
    from PIL.Image import Image

Colour = tuple[int, int, int]
Annotation = Mapping[str, Any]
"""One object in COCO's form, from a dataset or from a detector."""


class Task(ABC):
    """A kind of result, such as boxes or masks, and all the code that depends on that kind.

    A task has no state, and `registry.TASKS` holds one of each. The last step calls it for NMS and
    to map shapes to image pixels. Builds call it to compare two graphs' answers, and clients to
    draw, export and evaluate. A row of its candidates is x1, y1, x2, y2, score, class id and then
    the task's own columns.
    """

    name: ClassVar[str]
    metric: ClassVar[str]
    """What its AP is called: "mask" for mask AP."""
    coco_iou_type: ClassVar[str]
    coco_max_detections: ClassVar[int] = 100
    """How many detections of one class in one image COCO's own figures score."""
    csv_columns: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def extra_outputs(self, columns: int) -> tuple[TensorSpec, ...]:
        """The ensemble's outputs beyond those that every detector has, for rows this wide."""

    @abstractmethod
    def describes(self, detections: Detections) -> bool:
        """Whether these detections hold this kind of result."""

    @abstractmethod
    def suppress(self, rows: Sequence[Row], options: Options, aliases: Aliases) -> Sequence[Row]:
        """Non-maximum suppression, on rows that come best first."""

    @abstractmethod
    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, options: Options, candidates: Candidates
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        """The first `max_detections` rows that lie in the image, and their shapes in its pixels.

        The shapes are `boxes` and the extra outputs, by name. The rows are from `candidates`.
        """

    @abstractmethod
    def upright(self, candidates: Array) -> Array:
        """The candidates as upright boxes, scores and class ids, and nothing else."""

    @abstractmethod
    def likeness(self, rows: Array, others: Array, sources: tuple[Candidates, Candidates]) -> Array:
        """From 0 to 1, how alike the task's own columns are in each row and its counterpart.

        `sources` are the candidates that each side is from.
        """

    @abstractmethod
    def draw(
        self, image: Image, detections: Detections, colours: Sequence[Colour], line_width: int
    ) -> None:
        """Draws the shapes, without labels, on a picture of any size."""

    @abstractmethod
    def moved(
        self, detections: Detections, left: int, top: int, size: tuple[int, int]
    ) -> Detections:
        """A crop's detections, as those of the image that it is from."""

    def with_shape(self, detections: Detections, output: TensorSpec) -> Detections:
        """Gives this output of the task to objects that another of a pipeline's models found."""
        return detections

    @abstractmethod
    def areas(self, detections: Detections, rows: Array) -> Array: ...

    @abstractmethod
    def shared_areas(self, detections: Detections, row: int, others: Array) -> Array: ...

    @abstractmethod
    def csv_cells(self, found: Mapping[str, Any]) -> tuple[object, ...]:
        """The cells for `csv_columns`, from one entry of `Detections.to_dict`."""

    @abstractmethod
    def yolo_numbers(self, detections: Detections, row: int) -> Sequence[float]:
        """What follows the class id in a line of YOLO labels. Nothing, if it has no shape."""

    @abstractmethod
    def is_annotated(self, truth: Annotation) -> bool:
        """Whether an object of a dataset has the shape that the task's AP measures."""

    def coco_truths(self, truths: Sequence[Annotation], found: Detections) -> list[Annotation]:
        """The truths in the evaluator's form. Raises `FileError` if `found` does not fit them."""
        return list(truths)

    def coco_settings(self, found: Detections) -> dict[str, Any]:
        """Further arguments for the evaluator."""
        return {}

    def coco_overlaps(
        self, found: Sequence[Annotation], truths: Sequence[Annotation]
    ) -> Array | None:
        """Each pair's IoU, where the evaluator has no way of its own to measure it."""
        return None
