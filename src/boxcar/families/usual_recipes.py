"""The recipes that most models are trained with, to suggest where nothing gives a model's own."""

from collections.abc import Mapping
from dataclasses import replace

from boxcar.families.family import HALVES, IMAGENET, RAW, Recipe
from boxcar.families.inputs import Inputs

_STRETCHED = Recipe("stretch", (224, 224))
PADDLE_OCR = replace(
    HALVES, resize="line", size=(320, 48), longest=3200, padding=128, channel_order="bgr"
)

FOR_CROPS = {
    "torchvision and most of PyTorch": _STRETCHED.normalised_as(IMAGENET),
    "from 0 to 1, as in most Keras examples": _STRETCHED,
    "from -1 to 1, as MobileNet, Inception and face models": _STRETCHED.normalised_as(HALVES),
    "OpenCV's pixels as they are, as OpenVINO's Open Model Zoo": (
        _STRETCHED.normalised_as(RAW).in_order("bgr")
    ),
    "PaddleOCR's direction classifier": replace(PADDLE_OCR, size=(192, 48)),
}
FOR_DETECTORS = {
    "most YOLOs": Recipe(),
    "torchvision and PaddleDetection": replace(IMAGENET, resize="stretch"),
    "from -1 to 1, as most SSDs": replace(HALVES, resize="stretch"),
    "OpenCV's pixels as they are, as YOLOX": replace(RAW, resize="top-left").in_order("bgr"),
}


def suggestions(recipes: Mapping[str, Recipe], inputs: Inputs) -> str:
    """The recipes as flags to paste, each under a comment. They suit this input."""
    comments: dict[str, str] = {}
    for comment, usual in recipes.items():
        recipe = inputs.suited(usual)
        flags = [] if all(inputs.fixed_sides) else ["--size {}x{}".format(*_size(recipe, inputs))]
        flags.append(f"--resize {recipe.resize}")
        if not inputs.is_grey:
            flags.append(f"--channel-order {recipe.channel_order}")
        if not inputs.takes_bytes:
            flags += [f"--mean {_fractions(recipe.mean)}", f"--std {_fractions(recipe.std)}"]
        comments.setdefault(" ".join(flags), comment)
    return "".join(f"\n\n  # {comment}\n  {flags}" for flags, comment in comments.items())


def _size(recipe: Recipe, inputs: Inputs) -> list[int]:
    return [fixed or usual for fixed, usual in zip(inputs.fixed_sides, recipe.size, strict=True)]


def _fractions(levels: tuple[float, ...]) -> str:
    """Levels from 0 to 255 as `--mean` and `--std` take them."""
    return ",".join("1/255" if each == 1 else f"{each / 255:.3g}" for each in dict.fromkeys(levels))
