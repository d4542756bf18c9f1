"""One way to feed an export and to read its outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from boxcar.core.geometry import Resize
from boxcar.families.family import Family, Recipe
from boxcar.families.inputs import Inputs
from boxcar.families.overrides import Overrides


@dataclass(frozen=True)
class Reading:
    """A family with a recipe. Photos compare readings, and the build serves the one that holds."""

    family: Family
    recipe: Recipe

    @classmethod
    def of(cls, family: Family, recipe: Recipe, inputs: Inputs, overrides: Overrides) -> Reading:
        """Makes a reading. The file's metadata and the user's flags override the recipe."""
        stride = family.export.literal("stride")
        if overrides.channel_order and family.left_open() >= {"channel order"}:
            recipe = recipe.in_order("bgr" if overrides.channel_order == "bgr" else "rgb")
        changes: dict[str, Any] = {
            "stride": stride if isinstance(stride, int) and stride > 0 else None,
            "resize": overrides.resize,
            "padding": overrides.padding,
            "channel_order": overrides.channel_order,
            "mean": overrides.mean,
            "std": overrides.std,
        }
        given = {key: value for key, value in changes.items() if value is not None}
        return cls(family, inputs.suited(replace(recipe, **given)))

    @property
    def resize(self) -> Resize:
        export, recipe = self.family.export, self.recipe
        fixed = export.overrides.square or export.fixed_size or recipe.resize == "stretch"
        longest = max(export.width, export.height)
        if recipe.resize == "short-side":
            longest = round(recipe.longest * export.width / recipe.size[0])
        elif recipe.resize == "line":
            longest = max(longest, recipe.longest)
        return Resize(
            recipe.resize,
            export.width,
            export.height,
            rectangular=not fixed,
            stride=recipe.stride,
            antialias=recipe.antialias,
            longest=longest,
            padding=recipe.padding,
            rounded=recipe.rounded,
            cubic=recipe.cubic,
            kept=recipe.kept,
            nearest=recipe.nearest,
        )

    def describe(self) -> str:
        return f"{self.family.describe()}, fed {self.recipe.input_text()}"
