"""The advice that ends a refusal, when an export cannot be read."""

from collections.abc import Sequence

from boxcar.families.dense_maps import dense_map_refusal
from boxcar.families.export import SELECTING_OPERATORS, Export
from boxcar.families.loaded import Loaded
from boxcar.families.photos.guessing import best_guess
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.registry import SHAPE_OUTPUTS, named, recognised
from boxcar.families.second_stages.kind import are_probabilities

_DRAFT = "`boxcar inspect MODEL --write-contract FILE`"
_SECOND_STAGE = (
    "which finds no objects. To serve it by itself, set --task to {}. It can also go under `then` "
    "in a pipeline; see docs/whole-images.md"
)
_MIN_LINE_ASPECT, _MAX_LINE_HEIGHT = 3, 64


def advice(loaded: Loaded, trials: Sequence[PhotoTrial]) -> str:
    """The next step, after the reading that the flags or the file gave has failed."""
    export, overrides = loaded.export, loaded.export.overrides
    if refusal := dense_map_refusal(export):
        return refusal[0].upper() + refusal[1:]
    if overrides.contract:
        return "Correct the contract."
    if overrides.family:
        chosen = named(overrides.family)
        if others := [each.name for each in recognised(export) if type(each) is not chosen]:
            return f"It reads as {' or '.join(others)}. Leave out --family."
    if kind := _resembled(export):
        return f"It looks like {kind}."
    guesses = [guess for trial in trials if (guess := best_guess(loaded, trial))]
    if any(guess.is_confirmed for guess in guesses):
        instead = ", in place of --family" if overrides.family else ""
        return f"Photos confirm another reading. {_DRAFT} writes it, for --contract{instead}."
    if guesses and not any(guess.finds_objects for guess in guesses):
        return (
            f"It finds nothing in the photos. Run {_DRAFT} with --sample and photos of its "
            "objects, to see whether a contract can describe it."
        )
    return (
        "boxcar found no reading that holds on photos. Export it with its boxes decoded, unless "
        "its form is one that docs/contracts.md lists."
    )


def is_reader(export: Export) -> bool:
    """Whether it gives one table, and takes a line of text or scores classes at each step."""
    name = export.only_output(3)
    if name is None or export.operators & SELECTING_OPERATORS:
        return False
    table = export.outputs[name]
    if table.shape.count(1) >= 2:  # it is a vector
        return False
    is_line = export.width >= _MIN_LINE_ASPECT * export.height and export.height <= _MAX_LINE_HEIGHT
    return is_line or are_probabilities(table)


def _resembled(export: Export) -> str | None:
    """Names the kind of model that a file resembles, if it is one that no contract describes."""
    # Rows of detections have a number that the picture decides, and come from a selection.
    selects = export.operators & {*SELECTING_OPERATORS, "TopK"}
    table = export.only_output(2)
    is_vector = table and len(export.outputs[table]) == 1 and not selects
    if export.task == "classify" or is_vector:
        return f"a classifier or an embedding, {_SECOND_STAGE.format('classify, embed or regress')}"
    if is_reader(export):
        return f"a text reader, {_SECOND_STAGE.format('read')}"
    ranks = sorted(values.ndim for values in export.outputs.values())
    if (SHAPE_OUTPUTS - {"keypoints"}) & export.outputs.keys() or ranks == [3, 4]:
        return "an instance segmentation model, in a form that docs/models.md does not list"
    return None
