"""What a user can say about an export, in place of what its family would assume."""

from dataclasses import dataclass

from boxcar.core.geometry import ResizeMode

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Overrides:
    family: str | None = None
    size: tuple[int, int] | None = None
    """Width and height."""
    square: bool = False
    """Whether the input is always the full size, even where it could follow the image."""
    resize: ResizeMode | None = None
    channel_order: str | None = None
    mean: Triple | None = None
    std: Triple | None = None
