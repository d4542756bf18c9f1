"""The recipe that transformers, timm or Ultralytics would feed a classifier by.

Every key of a file is applied. A file with a key or a processor that is not known here is refused.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boxcar.core.errors import ModelError
from boxcar.families.export import Export
from boxcar.families.family import Recipe
from boxcar.families.overrides import Triple

Config = Mapping[str, Any]

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic")  # in the order of Pillow's numbers
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_CLIP = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_EVERY_PROCESSOR: Config = {
    **{"do_resize": True, "size": {"height": 224, "width": 224}, "resample": 3},
    **{"do_center_crop": False, "crop_size": 224, "do_rescale": True, "rescale_factor": 1 / 255},
    **{"do_normalize": True, "image_mean": 0.5, "image_std": 0.5},
}
_CROPPED: Config = {"size": {"shortest_edge": 224}, "do_center_crop": True}
_MOBILENET: Config = {**_CROPPED, "size": {"shortest_edge": 256}, "resample": 2}
# Each processor's own defaults, as in transformers 5.27.
_PROCESSORS: Mapping[str, Config] = {
    "beit": {},
    "bit": {**_CROPPED, **_CLIP},
    "clip": {**_CROPPED, **_CLIP},
    "convnext": {"size": {"shortest_edge": 384}, "crop_pct": 0.875},
    "deit": {"size": {"height": 256, "width": 256}, "do_center_crop": True},
    "efficientnet": {
        **{"size": {"height": 346, "width": 346}, "crop_size": 289},
        **{"rescale_offset": False, "include_top": True},
    },
    "levit": {**_CROPPED, **_IMAGENET},
    "mobilenetv1": _MOBILENET,
    "mobilenetv2": _MOBILENET,
    "mobilevit": {**_CROPPED, "crop_size": 256, "do_flip_channel_order": True},
    "poolformer": {**_CROPPED, **_IMAGENET, "crop_pct": 0.9},
    "pvt": _IMAGENET,
    "segformer": {"size": {"height": 512, "width": 512}, "resample": 2, **_IMAGENET},
    "siglip": {"default_to_square": False},
    "vit": {"resample": 2},
}
# The models whose processor has another name, for a file that does not name its own.
_PROCESSOR_OF = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "convnext"),
    **dict.fromkeys(("dinat", "ijepa", "swiftformer", "swin", "swinv2", "vitmsn"), "vit"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "bit"),
    **{"data2vecvision": "beit", "metaclip2": "clip", "mobilevitv2": "mobilevit", "pvtv2": "pvt"},
}
_WITHOUT_EFFECT = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "do_convert_rgb"),
    *("do_reduce_labels", "reduce_labels", "data_format", "default_to_square"),
    "transformers_version",
}
_CONVNEXT_STRETCHES_FROM = 384
_TIMM: Config = {
    **{"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_pct": 0.875},
    **{"crop_mode": "center", "mean": _IMAGENET["image_mean"], "std": _IMAGENET["image_std"]},
}
_TIMM_WITHOUT_EFFECT = {
    *("url", "file", "hf_hub_id", "hf_hub_filename", "source", "architecture", "tag"),
    *("custom_load", "test_input_size", "min_input_size", "fixed_input_size", "test_crop_pct"),
    *("num_classes", "label_offset", "label_names", "label_descriptions", "pool_size"),
    *("test_pool_size", "first_conv", "classifier", "license", "description", "origin_url"),
    *("paper_name", "paper_ids", "notes"),
}


class Stated(NamedTuple):
    """A recipe that came with the model, and the name of the file or metadata that gave it."""

    recipe: Recipe
    source: str


def stated_recipe(export: Export) -> Stated | None:
    """The recipe that the model's metadata or the files beside it give."""
    timm = export.config.get("pretrained_cfg")
    source = "config.json" if timm else "preprocessor_config.json"
    try:
        if timm:
            return Stated(of_timm(timm), source)
        if export.preprocessor:
            return Stated(of_transformers(export.preprocessor, export.config), source)
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        reason = (
            error if isinstance(error, _Unknown) else f"a value that cannot be read ({error!r})"
        )
        raise ModelError(
            f"the {source} beside it has {reason}, so boxcar cannot feed it as that file says. "
            "Give all of --resize, --channel-order, --mean and --std in the file's place."
        ) from error
    if export.task == "classify":
        return Stated(of_ultralytics(export.width, export.height), "Ultralytics' metadata")
    return None


class _Unknown(ValueError):
    """A file asks for something that boxcar cannot do. The message names that thing."""


def of_ultralytics(width: int, height: int) -> Recipe:
    mode: Any = "center-crop" if width == height else "stretch"
    return Recipe(mode, (width, height), antialias=True, rounded=True)


def of_timm(given: Config) -> Recipe:
    _check_keys(given, {*_TIMM, *_TIMM_WITHOUT_EFFECT})
    config = {**_TIMM, **{key: value for key, value in given.items() if value}}
    modes: Config = {"center": "center-crop", "squash": "squash", "border": "border"}
    if config["crop_mode"] not in modes:
        raise _Unknown(f"the crop_mode {config['crop_mode']!r}")
    _, height, width = map(int, config["input_size"])
    mean = _triple(config["mean"], 255)
    mean_colour = (round(mean[0]), round(mean[1]), round(mean[2]))
    recipe = Recipe(
        modes[config["crop_mode"]],
        (width, height),
        rounded=True,
        kept=_checked_share(float(config["crop_pct"])),
        mean=mean,
        std=_triple(config["std"], 255),
        padding=mean_colour if config["crop_mode"] == "border" else 0,
    )
    return _with_filter(recipe, config["interpolation"])


def of_transformers(given: Config, model: Config) -> Recipe:
    name = _processor_of(given, model)
    defaults = {**_EVERY_PROCESSOR, **_PROCESSORS[name]}
    if (
        not {"image_processor_type", "feature_extractor_type"} & given.keys()
        and "model_type" not in model
    ):
        # No processor is named, so only what the file lists is done.
        defaults |= {"resample": 2, "image_mean": 0, "image_std": 1, "do_center_crop": False}
    _check_keys(given, {*defaults, *_WITHOUT_EFFECT})
    config = {**defaults, **{key: value for key, value in given.items() if value is not None}}
    if not config["do_resize"]:
        raise _Unknown("do_resize set to false")
    is_square = config.get("default_to_square", "shortest_edge" not in defaults["size"])
    recipe = _geometry(name, config, _sides(config["size"], is_square))
    return _with_filter(_with_normalisation(recipe, name, config), _FILTERS[config["resample"]])


def _processor_of(given: Config, model: Config) -> str:
    named = (
        given.get("image_processor_type")
        or given.get("feature_extractor_type")
        or model.get("model_type")
    )
    if not named:
        if "crop_pct" in given:
            return "convnext"
        return "bit" if given.get("do_center_crop") else "vit"
    name = re.sub(r"(imageprocessor|featureextractor)(fast|pil)?$|[_-]", "", named.lower())
    name = _PROCESSOR_OF.get(name, name)
    if name not in _PROCESSORS:
        raise _Unknown(f"the processor {named}")
    return name


def _check_keys(given: Config, known: set[str]) -> None:
    for key, value in given.items():
        if key not in known and value not in (None, False) and not key.startswith("_"):
            raise _Unknown(f"the key {key}")


def _sides(size: Any, is_square: bool = True) -> tuple[int, int] | int:
    """A width and a height, or else the shorter side."""
    if isinstance(size, int):
        return (size, size) if is_square else size
    if isinstance(size, list):
        return int(size[1]), int(size[0])
    keys = {key for key, value in size.items() if value}
    if keys not in ({"shortest_edge"}, {"width", "height"}):
        raise _Unknown(f"a size with {' and '.join(sorted(keys))}")
    return (
        int(size["shortest_edge"]) if len(keys) == 1 else (int(size["width"]), int(size["height"]))
    )


def _geometry(name: str, config: Config, resized: tuple[int, int] | int) -> Recipe:
    crop = _sides(config["crop_size"]) if config["do_center_crop"] and name != "segformer" else None
    if name == "convnext" and isinstance(resized, int):
        if crop:
            raise _Unknown("do_center_crop, which crops a second time after crop_pct")
        if resized >= _CONVNEXT_STRETCHES_FROM:
            resized = resized, resized
        else:
            crop, resized = (resized, resized), int(resized / config["crop_pct"])
    elif name == "levit" and isinstance(resized, int):
        resized = int(256 / 224 * resized)
    elif name == "poolformer":
        sides = (resized, resized) if isinstance(resized, int) else resized
        across, down = (int(side / config["crop_pct"]) for side in sides)
        resized = across if sides[0] == sides[1] else (across, down)
    if isinstance(resized, tuple) and crop in (None, resized):
        return Recipe("stretch", resized)
    if not isinstance(crop, tuple):
        raise _Unknown("a shortest_edge with no centre crop, which gives inputs of any shape")
    area = (resized, resized) if isinstance(resized, int) else resized
    kept = _checked_share(
        min(side / (whole + 1e-6) for side, whole in zip(crop, area, strict=True))
    )
    if tuple(math.floor(side / kept) for side in crop) != area:
        raise _Unknown("a crop_size of another shape than its size")
    mode: Any = "center-crop" if isinstance(resized, int) else "squash"
    return Recipe(mode, crop, kept=kept, padding=0)


def _with_normalisation(recipe: Recipe, name: str, config: Config) -> Recipe:
    """Folds the steps on the pixels' values into one mean and one std."""
    mean, std = np.zeros(3), np.ones(3)
    steps: list[tuple[Any, Any]] = []
    if config["do_rescale"]:
        steps.append((0, 1 / config["rescale_factor"]))
        if config.get("rescale_offset"):
            steps.append((1, 1))
    if config["do_normalize"] and name != "mobilevit":  # it lists a mean, and does not apply it
        steps.append((config["image_mean"], config["image_std"]))
    if config.get("include_top"):
        steps.append((0, config["image_std"]))
    for subtracted, divisor in steps:
        mean, std = mean + std * _triple(subtracted), std * _triple(divisor)
    recipe = replace(recipe, mean=_triple(mean), std=_triple(std))
    return recipe.in_order("bgr" if config.get("do_flip_channel_order") else "rgb")


def _with_filter(recipe: Recipe, name: str) -> Recipe:
    if name not in ("nearest", "bilinear", "bicubic"):
        raise _Unknown(f"the filter {name}")
    if not (min(recipe.size) > 0 and min(recipe.std) > 0):
        raise _Unknown("a size or a std that is not above 0")
    return replace(recipe, antialias=True, cubic=name == "bicubic", nearest=name == "nearest")


def _checked_share(kept: float) -> float:
    if not 0.1 <= kept <= 2:
        raise _Unknown(f"a crop that keeps {kept:g} of the picture")
    return kept


def _triple(values: Any, scale: float = 1) -> Triple:
    red, green, blue = (np.broadcast_to(np.asarray(values, float), 3) * scale).tolist()
    return red, green, blue
