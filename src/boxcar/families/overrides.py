"""What a user can say about an export, in place of what its family would assume."""

from __future__ import annotations

from dataclasses import dataclass

from boxcar.core.geometry import ResizeMode
from boxcar.families.layouts.contract import Contract
from boxcar.families.layouts.layout import Anchors

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Overrides:
    family: str | None = None
    contract: Contract | None = None
    size: tuple[int, int] | None = None
    """Width and height."""
    square: bool = False
    """Whether the input is always the full size, even where it could follow the image."""
    resize: ResizeMode | None = None
    padding: int | None = None
    channel_order: str | None = None
    mean: Triple | None = None
    std: Triple | None = None
    anchors: Anchors = ()
    verify: bool = True
    """Whether photos may overrule the reading."""

    @property
    def sets_outputs(self) -> bool:
        return bool(self.family or self.contract)

    @property
    def sets_scale(self) -> bool:
        return self.mean is not None or self.std is not None
