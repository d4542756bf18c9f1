"""What a user can specify about an export, in place of what its family would assume."""

from __future__ import annotations

from dataclasses import dataclass

from boxcar.core.arrays import Array
from boxcar.core.geometry import CropResizeMode, ResizeMode
from boxcar.families.layouts.contract import Contract
from boxcar.families.layouts.layout import Anchors

Triple = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class EncodedPhrases:
    """The phrases that the graph of a detector with text prompts scores by itself."""

    labels: tuple[str, ...]
    """Those that the user gave."""
    vectors: Array
    """One for each label, and then any that serve only the build's checks."""


@dataclass(frozen=True)
class Overrides:
    """The flags and the contract that bear on how a model is read. None means not given."""

    family: str | None = None
    contract: Contract | None = None
    size: tuple[int, int] | None = None
    """Width and height."""
    square: bool = False
    """Whether the input is always the full size, even where it could follow the image."""
    resize: ResizeMode | CropResizeMode | None = None
    padding: int | None = None
    channel_order: str | None = None
    mean: Triple | None = None
    std: Triple | None = None
    anchors: Anchors = ()
    verify: bool = True
    """Whether photos may overrule the reading."""
    aligned_faces: bool = False
    """Whether its crops are faces that are aligned by their landmarks."""
    phrases: EncodedPhrases | None = None
    fixed_phrases: bool = False
    """Whether requests cannot give other phrases, as for a pipeline's later detectors."""
    from_contract: frozenset[str] = frozenset()
    """The settings above that the contract's `input` gave, and no flag."""

    @property
    def scale_key(self) -> str:
        """The setting that an error about the pixels' scale is reported under."""
        return "mean" if self.std is None else "std"

    def place_of(self, *keys: str) -> str:
        """Where the user gave these settings, for a message."""
        given = [key for key in keys if getattr(self, key) is not None] or keys
        return " and ".join(
            f"the contract's input.{key}" if key in self.from_contract else f"--{key}"
            for key in given
        )

    @property
    def sets_outputs(self) -> bool:
        return bool(self.family or self.contract)

    @property
    def sets_recipe(self) -> bool:
        return self.sets_scale or bool(self.size or self.resize or self.channel_order)

    @property
    def sets_scale(self) -> bool:
        return self.mean is not None or self.std is not None
