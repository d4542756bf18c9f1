"""MMDetection and MMYOLO through MMDeploy: `dets` [B, N, 5] and `labels` [B, N]."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from boxcar.core.errors import ModelError
from boxcar.families.detectors.finished import Finished
from boxcar.families.family import IMAGENET, RAW, Open, Recipe
from boxcar.families.layouts.axes import column_beside, list_table
from boxcar.families.layouts.layout import Layout
from boxcar.families.overrides import Triple


class MmDeploy(Finished):
    """Its recipe comes from the `pipeline.json` that MMDeploy writes beside the model."""

    name = "mmdeploy"

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        if not {"dets", "labels"} <= export.outputs.keys():
            return
        row = list_table(export, "dets", 5)
        class_ids = row and column_beside(export, "labels", row)
        if row and class_ids and class_ids.axes == "BN":
            yield Layout(row.at(0, 4), row.at(4), class_ids=class_ids, nms=False)

    @property
    def usual_recipe(self) -> Recipe:
        if not self.export.pipeline:
            return replace(IMAGENET, resize="top-left", rounded=True)
        try:
            return _recipe_of(self.export.pipeline["pipeline"]["tasks"][0]["transforms"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(
                f"pipeline.json has transforms that cannot be read ({error!r}). "
                "Correct it, or move it away from the model."
            ) from error

    def left_open(self) -> set[Open]:
        return set() if self.export.pipeline else super().left_open()


def _recipe_of(transforms: list[Mapping[str, Any]]) -> Recipe:
    """The recipe that these transforms make. They start from BGR."""
    recipe = replace(RAW, resize="top-left", rounded=True, channel_order="bgr")
    pads_pixels = False
    for step in transforms:
        if step["type"] in ("Resize", "LetterResize"):
            sides = step.get("size") or step["scale"]
            width, height = (sides, sides) if isinstance(sides, int) else map(int, sides)
            recipe = replace(recipe, size=(width, height))
            if step["type"] == "LetterResize":
                recipe, pads_pixels = replace(recipe, resize="letterbox"), True
            elif not step.get("keep_ratio"):
                recipe = replace(recipe, resize="stretch")
            elif width != height:  # the sides then bound the long side and the short one
                side = math.ceil(max(width, height) / 32) * 32
                recipe = replace(recipe, size=(side, side))
        elif step["type"] == "Pad" and recipe.std == RAW.std and "pad_val" in step:
            level = step["pad_val"]["img"] if isinstance(step["pad_val"], dict) else step["pad_val"]
            level = level[0] if isinstance(level, list) else level
            recipe, pads_pixels = replace(recipe, padding=int(level)), True
        elif step["type"] == "Normalize":
            recipe = recipe.in_order("rgb" if step.get("to_rgb") else "bgr")
            recipe = replace(recipe, mean=_triple(step["mean"]), std=_triple(step["std"]))
    # Zeros that are added after normalising stand for the mean.
    return recipe if pads_pixels else replace(recipe, padding=round(sum(recipe.mean) / 3))


def _triple(levels: list[float]) -> Triple:
    first, second, third = map(float, levels)
    return first, second, third
