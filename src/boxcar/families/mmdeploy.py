"""MMDetection and MMYOLO through MMDeploy: `dets` [B, N, 5] and `labels` [B, N]."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from boxcar.core.errors import ModelError
from boxcar.families.family import IMAGENET, RAW, Open, Recipe
from boxcar.families.layouts.finished import Finished
from boxcar.families.layouts.layout import Field, Layout


class MmDeploy(Finished):
    name = "mmdeploy"

    def layouts(self) -> Iterator[Layout]:
        dets, labels = (self.export.outputs.get(name) for name in ("dets", "labels"))
        if dets is not None and labels is not None and dets.shape == (*labels.shape[:2], 5):
            rows = Field(("dets",), "BNC")
            class_ids = Field(("labels",), "BN")
            if labels.ndim == 2:
                yield Layout(rows.at(0, 4), rows.at(4), class_ids=class_ids, nms=False)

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
    """The recipe from the transforms that MMDeploy writes beside the model. It starts from BGR."""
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
                recipe = replace(recipe, size=(-(-max(width, height) // 32) * 32,) * 2)
        elif step["type"] == "Pad" and recipe.std == RAW.std and "pad_val" in step:
            level = step["pad_val"]["img"] if isinstance(step["pad_val"], dict) else step["pad_val"]
            level = level[0] if isinstance(level, list) else level
            recipe, pads_pixels = replace(recipe, padding=int(level)), True
        elif step["type"] == "Normalize":
            mean, std = ((float(a), float(b), float(c)) for a, b, c in (step["mean"], step["std"]))
            recipe = recipe.in_order("rgb" if step.get("to_rgb") else "bgr")
            recipe = replace(recipe, mean=mean, std=std)
    # Zeros that are added after normalising stand for the mean.
    return recipe if pads_pixels else replace(recipe, padding=round(sum(recipe.mean) / 3))
