"""What the kinds of second stage share.

Their graphs have a detector's interface, so every backend, precision and check serves them as it
is. A row of candidates is one answer, and its box is the place in the crop that it is about.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.core.second_stage import Gives
from boxcar.families.family import Family, Open, Recipe
from boxcar.families.queries import in_levels
from boxcar.families.tail import Tail

Listed = Callable[[], Sequence[str] | None]
"""Gives the names that the user listed, if any."""

# A box spans a few places, so that a character which moves by one still mostly agrees.
_BOX, _ALONG = np.array([0, 0, 8, 1], np.float32), np.array([1, 0, 1, 0], np.float32)
_BICUBIC = 3  # Pillow's number for it
_CONVNEXT_STRETCHES_FROM = 384


class Kind(Family):
    """Its `name` is the `task` of a pipeline's file."""

    gives: ClassVar[Gives] = "text"
    usual: ClassVar[Recipe]
    """The recipe where nothing in or beside the file gives one."""
    other_sizes: ClassVar[tuple[tuple[int, int], ...]] = ()
    """Sizes to try if it does not run at the usual one."""
    confidence = 0.05

    def recipe(self) -> Recipe:
        return self._stated_recipe() or self.usual

    def left_open(self) -> set[Open]:
        return set() if self._stated_recipe() else {"size", "resize", "channel order", "mean"}

    def names(self, listed: Listed) -> tuple[str, ...] | None:
        """A name for each class, or None to have them read as a detector's are."""
        return None

    def _stated_recipe(self) -> Recipe | None:
        export = self.export
        try:
            if timm := export.config.get("pretrained_cfg"):
                return _of_timm(timm)
            if export.preprocessor.get("size"):
                return _of_transformers(export.preprocessor)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(
                f"the config beside it has a size, mean or std that cannot be read ({error!r}). "
                "Correct it, or move it away from the model."
            ) from error
        return (
            Recipe("center-crop", antialias=True, rounded=True)
            if export.task == "classify"
            else None
        )


def _of_timm(config: Mapping[str, Any]) -> Recipe:
    _, height, width = config["input_size"]
    return Recipe(
        "stretch" if config.get("crop_mode") == "squash" else "center-crop",
        (int(width), int(height)),
        antialias=True,
        rounded=True,
        cubic=config.get("interpolation") == "bicubic",
        kept=min(1, float(config.get("crop_pct", 1))),
        mean=in_levels(config["mean"]),
        std=in_levels(config["std"]),
    )


def _of_transformers(config: Mapping[str, Any]) -> Recipe:
    size = _sides(config["size"])
    recipe = Recipe("stretch", size, antialias=True, cubic=config.get("resample") == _BICUBIC)
    if config.get("do_center_crop") and config.get("crop_size"):
        kept = _sides(config["crop_size"])
        recipe = replace(
            recipe, resize="center-crop", size=kept, kept=min(1, min(kept) / min(size))
        )
    elif config.get("crop_pct") and min(size) < _CONVNEXT_STRETCHES_FROM:
        recipe = replace(recipe, resize="center-crop", kept=min(1, float(config["crop_pct"])))
    if config.get("do_normalize", True) and "image_mean" in config:
        return replace(
            recipe, mean=in_levels(config["image_mean"]), std=in_levels(config["image_std"])
        )
    return recipe


def _sides(size: Any) -> tuple[int, int]:
    if side := size if isinstance(size, int) else size.get("shortest_edge"):
        return int(side), int(side)
    return int(size["width"]), int(size["height"])


def are_probabilities(values: Array, axis: int = -1) -> bool:
    return bool((values >= 0).all() and np.allclose(values.sum(axis=axis), 1, atol=0.02))


def write_rows(tail: Tail, places: Value | None, scores: Value, class_ids: Value) -> Value:
    """Rows of candidates from three values of [B, K]. With no `places`, all are at 0."""
    g = tail.graph
    zeros = g.unsqueeze(g.op("Mul", g.to_float(class_ids), 0.0), 2)
    boxes = g.op("Add", zeros, _BOX)
    if places is not None:
        boxes = g.op("Add", boxes, g.op("Mul", g.unsqueeze(g.to_float(places), 2), _ALONG))
    return tail.joined(boxes, scores, class_ids)


def rows_of(places: Array | float, scores: Array, class_ids: Array | float) -> Array:
    """`write_rows`, in numpy and for one crop."""
    boxes = _BOX + np.broadcast_to(places, scores.shape)[:, None] * _ALONG
    return np.column_stack([boxes, scores, np.broadcast_to(class_ids, scores.shape)])
