"""What a detector family must say about itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from onnx_ir import Value

from boxcar.core.arrays import Array, ChannelOrder
from boxcar.core.contract import BOXES_TASK
from boxcar.core.geometry import ResizeMode
from boxcar.families.export import Export
from boxcar.families.overrides import Triple
from boxcar.families.tail import Tail

IMAGENET_MEAN: Triple = (123.675, 116.28, 103.53)
IMAGENET_STD: Triple = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class Recipe:
    """The preprocessing a family was trained with. Its input is (pixel - mean) / std."""

    resize: ResizeMode = "letterbox"
    size: tuple[int, int] = (640, 640)
    """Width and height, where neither the graph nor its metadata gives them."""
    stride: int = 32
    longest: int = 1333
    antialias: bool = False
    channel_order: ChannelOrder = "rgb"
    mean: Triple = (0.0, 0.0, 0.0)
    std: Triple = (255.0, 255.0, 255.0)


class Family(ABC):
    """One reading of an export's outputs."""

    name: ClassVar[str]
    task: ClassVar[str] = BOXES_TASK
    nms: ClassVar[bool] = False
    confidence: ClassVar[float] = 0.25
    has_background_class: ClassVar[bool] = False
    """Whether the last class may go unnamed."""

    def __init__(self, export: Export) -> None:
        self.export = export

    @abstractmethod
    def fits(self) -> bool:
        """Whether the outputs' shapes allow this reading. The other methods assume so."""

    @abstractmethod
    def evidence(self) -> list[str]:
        """Why this reading may be right; nothing where the file speaks against it."""

    @abstractmethod
    def classes(self) -> int | None:
        """None where the graph picks classes itself, and does not show how many there are."""

    @abstractmethod
    def write_tail(self, tail: Tail) -> Value:
        """Appends the operators that turn the outputs into candidates."""

    @abstractmethod
    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        """The first image's candidates in any order, in numpy. It verifies the tail."""

    def recipe(self) -> Recipe:
        return Recipe()


class OneOutputFamily(Family):
    """A family that reads a single tensor."""

    rank: ClassVar[int] = 3

    def fits(self) -> bool:
        return self.export.only_output(self.rank) is not None and self.fits_shape(*self.shape[-2:])

    @abstractmethod
    def fits_shape(self, rows: int, columns: int) -> bool: ...

    @property
    def output(self) -> str:
        return next(
            name for name, values in self.export.outputs.items() if values.ndim == self.rank
        )

    @property
    def trial(self) -> Array:
        return self.export.outputs[self.output]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trial.shape
