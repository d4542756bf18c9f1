"""The interface of a detector family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from onnx_ir import Value

from boxcar.core.arrays import Array, ChannelOrder
from boxcar.core.candidates import Candidates, Prototypes
from boxcar.core.contract import BOXES_TASK
from boxcar.core.geometry import AnyResizeMode, Padding, Resize
from boxcar.core.options import Options
from boxcar.families.export import Export
from boxcar.families.overrides import Triple
from boxcar.families.tail import Tail

FACE_IOU = 0.4
"""The NMS threshold of face detectors and SSDs. At the usual one, a face keeps two boxes."""

Open = Literal["size", "resize", "channel order", "mean", "anchors"]
"""A part of a reading that may have to be assumed."""


@dataclass(frozen=True)
class Recipe:
    """The preprocessing a model was trained with. Its input is (pixel - mean) / std.

    The fields that are about resizing mean what they do in `Resize`.
    """

    resize: AnyResizeMode = "letterbox"
    size: tuple[int, int] = (640, 640)
    """Width and height, where neither the graph nor its metadata gives them."""
    stride: int = 32
    longest: int = 1333
    antialias: bool = False
    channel_order: ChannelOrder = "rgb"
    mean: Triple = (0.0, 0.0, 0.0)
    std: Triple = (255.0, 255.0, 255.0)
    padding: Padding = Resize.padding
    rounded: bool = False
    cubic: bool = False
    kept: float = 1
    nearest: bool = False

    @property
    def is_scaled(self) -> bool:
        """Whether the input's values span a few units, and not 0 to 255."""
        return max(self.std) > 16

    def in_order(self, order: ChannelOrder) -> Recipe:
        """The recipe for another order of colours. Each colour keeps its own mean and std."""
        if order == self.channel_order:
            return self
        return replace(self, channel_order=order, mean=self.mean[::-1], std=self.std[::-1])

    def normalised_as(self, other: Recipe) -> Recipe:
        """The recipe with the mean and the std of another."""
        other = other.in_order(self.channel_order)
        return replace(self, mean=other.mean, std=other.std)

    def input_text(self) -> str:
        mean, std = (",".join(f"{v:g}" for v in dict.fromkeys(x)) for x in (self.mean, self.std))
        return f"({self.channel_order.upper()} - {mean}) / {std}"


RAW = Recipe(std=(1, 1, 1))
IMAGENET = Recipe(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
HALVES = Recipe(mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5))
NORMALISATIONS = (Recipe(), IMAGENET, HALVES, RAW)
"""The usual inputs: from 0 to 1, ImageNet's, from -1 to 1, and from 0 to 255."""


class Family(ABC):
    """One way to read an export's outputs.

    An instance holds an `Export`, and nothing that changes. `analyse` asks each registered family
    whether it `fits` and has `evidence`, and tries those that do on photos, through `decode`. The
    compiler then calls `write_tail`, and checks the new graph against `decode`.

    Detectors implement this through `LayoutFamily`, and second stages through `Kind`.
    """

    name: ClassVar[str]
    task: str = BOXES_TASK
    nms: bool = False
    first_class: int = 0
    """The first id that is an object. It is 1 if id 0 is the background."""
    confidence: ClassVar[float] = 0.25
    score_power: ClassVar[float] = 1
    """The photo check raises scores to this power, for a family whose right boxes score low."""
    has_background_class: ClassVar[bool] = False
    """Whether the last class may go unnamed."""

    def __init__(self, export: Export) -> None:
        self.export = export

    @abstractmethod
    def fits(self) -> bool:
        """Whether the outputs' shapes allow this reading. The other methods assume so."""

    @abstractmethod
    def evidence(self) -> list[str]:
        """The reasons why this reading may be right. It is empty if the file speaks against it."""

    @abstractmethod
    def classes(self) -> int | None:
        """The number of classes. None if the graph picks classes itself, and does not show it."""

    @abstractmethod
    def write_tail(self, tail: Tail) -> Value:
        """Appends the operators that turn the outputs into candidates."""

    @abstractmethod
    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        """The first image's rows of candidates in any order, in numpy. It verifies the tail."""

    def class_scores(self, outputs: Mapping[str, Array]) -> Array | None:
        """The columns that `decode` takes for classes, row for row with it. None if there are none.

        Photos check that they behave as scores.
        """
        return None

    def iou(self) -> float:
        return Options.iou

    def default_options(self) -> Options:
        return Options(confidence=self.confidence, iou=self.iou())

    def prototypes_output(self) -> str | None:
        """The name of the export's output that holds mask prototypes, [B, prototypes, H, W]."""
        return None

    def candidates(self, outputs: Mapping[str, Array], width: int, height: int) -> Candidates:
        name = self.prototypes_output()
        prototypes = Prototypes.of(outputs[name][0], width, height) if name else None
        return Candidates(self.decode(outputs, width, height), prototypes)

    def own_columns(self) -> int:
        """How many columns the task adds to a row of candidates."""
        return 0

    def recipe(self) -> Recipe:
        return Recipe()

    def other_recipes(self) -> list[Recipe]:
        """The recipes of the family's other releases, to try first if the usual one fails."""
        return []

    def variants(self) -> list[Family]:
        """Other readings of the same kind of export, which only photos can choose among."""
        return []

    def left_open(self) -> set[Open]:
        """The parts of the recipe that neither the file nor a firm convention gives."""
        return {"size"}

    def lacks(self) -> str | None:
        """What the user must give before the outputs can be decoded, as a message."""
        return None

    def unproven(self) -> str | None:
        """Why this reading must not be served unless photos confirm it, as a clause."""
        return None

    def describe(self) -> str:
        return self.name
