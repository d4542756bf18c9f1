"""An export's inputs: which one is the image, and what the others must be fed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.families.export import Port
from boxcar.families.family import RAW, Recipe

MASK, TARGET_SIZES = "pixel_mask", "orig_target_sizes"
# BT.601, as OpenCV and Pillow make grey. In 256ths, so that every runtime sums them exactly.
LUMA = np.array([77, 150, 29], np.float32) / 256


@dataclass(frozen=True)
class Inputs:
    """A graph's inputs. It feeds them in numpy, as the rewritten graph must do in operators."""

    image: Port
    others: tuple[Port, ...]

    @classmethod
    def of(cls, model: ir.Model) -> Inputs:
        ports = [_port(value) for value in model.graph.inputs]
        others = tuple(port for port in ports if port.name in (MASK, TARGET_SIZES))
        rest = [port for port in ports if port not in others]
        if any(port.name == "input_ids" for port in rest):
            raise ModelError(
                "it takes text in the same graph as the image. For OWL-ViT or OWLv2, pass the "
                "transformers folder or hf:OWNER/REPO. See docs/prompts.md."
            )
        if len(rest) != 1 or len(rest[0].dims) not in (3, 4):
            listed = ", ".join(f"{port.name} {dims_text(port.dims)}" for port in ports)
            raise ModelError(
                f"its inputs ({listed}) are not those of a detector that boxcar knows: one batch "
                f"of images, perhaps with {MASK} or {TARGET_SIZES}. See docs/models.md."
            )
        image = rest[0]
        if image.dims[-3] not in (1, 3, None) and image.dims[-1] not in (1, 3):
            raise ModelError(
                f"its input is {dims_text(image.dims)}. Export it with one channel or three."
            )
        if image.dtype.kind != "f" and image.dtype != np.uint8:
            raise ModelError(f"its input is {image.dtype}. Export it with a float or UINT8 input.")
        return cls(image, others)

    @property
    def channels_last(self) -> bool:
        return self.image.dims[-1] in (1, 3) and self.image.dims[-3] not in (1, 3)

    @property
    def is_grey(self) -> bool:
        return self.image.dims[-1 if self.channels_last else -3] == 1

    @property
    def takes_bytes(self) -> bool:
        return bool(self.image.dtype == np.uint8)

    @property
    def has_batch_axis(self) -> bool:
        return len(self.image.dims) == 4

    @property
    def fixed_batch(self) -> int | None:
        return self.image.dims[0] if self.has_batch_axis else 1

    @property
    def fixed_sides(self) -> tuple[int | None, int | None]:
        """The input's width and height. A side is None if it is dynamic."""
        height, width = self.image.dims[-3:-1] if self.channels_last else self.image.dims[-2:]
        return width, height

    def suited(self, recipe: Recipe) -> Recipe:
        """The recipe, adjusted to what this input can take."""
        if self.takes_bytes:
            recipe = recipe.normalised_as(RAW)
        if self.is_grey:
            mean, std = (float(np.median(levels)) for levels in (recipe.mean, recipe.std))
            recipe = replace(recipe, channel_order="rgb", mean=(mean,) * 3, std=(std,) * 3)
        return recipe

    def feed(self, pixels: Array, recipe: Recipe) -> dict[str, Array]:
        """One RGB picture as the export expects it, repeated to fill a fixed batch."""
        height, width = pixels.shape[:2]
        image = (pixels[..., ::-1] if recipe.channel_order == "bgr" else pixels).astype(np.float32)
        if self.is_grey:
            image = np.floor((image * LUMA).sum(axis=2, keepdims=True) + np.float32(0.5))
        mean, std = np.array([recipe.mean, recipe.std], np.float32)[:, : image.shape[2]]
        image = (image - mean) / std
        single = {self.image: image if self.channels_last else image.transpose(2, 0, 1)}
        for port in self.others:
            if port.name == MASK:
                single[port] = np.ones((port.dims[1] or height, port.dims[2] or width))
            else:
                single[port] = np.array([width, height])
        feed = {
            port.name: np.stack([values.astype(port.dtype)] * (self.fixed_batch or 1))
            for port, values in single.items()
        }
        return feed if self.has_batch_axis else feed | {self.image.name: feed[self.image.name][0]}


def dims_text(dims: tuple[int | None, ...]) -> str:
    return f"[{', '.join(str(dim or '?') for dim in dims)}]"


def _port(value: ir.Value) -> Port:
    dtype = (value.dtype or ir.DataType.STRING).numpy()
    dims = tuple(dim if isinstance(dim, int) and dim > 0 else None for dim in value.shape or ())
    return Port(str(value.name), dtype, dims)
