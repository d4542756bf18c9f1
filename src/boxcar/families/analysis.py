"""Working out what a model file is: its family, input size, recipe and classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from boxcar.core.arrays import Pixels
from boxcar.core.errors import FileError, ModelError, SettingError, about_setting
from boxcar.core.geometry import Resize
from boxcar.families.advice import advice, is_reader
from boxcar.families.contracted import Contracted
from boxcar.families.dense_maps import dense_map_refusal
from boxcar.families.export import outputs_text
from boxcar.families.family import Family, Open, Recipe
from boxcar.families.inputs import Inputs
from boxcar.families.layouts.family import Anchored
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.photos.verdict import Verdict, verdict_on
from boxcar.families.reading import Reading
from boxcar.families.registry import named, recognised
from boxcar.graph.nodes import computed_by, constant_of
from boxcar.graph.session import Session

_MAX_STEP = 0.25


@dataclass(frozen=True)
class Analysis:
    """What `analyse` found a model to be.

    The build, the compiler and `boxcar inspect` all start from it. It keeps the untouched model and
    its session, so that a rewritten graph can be compared with them.
    """

    model: ir.Model
    session: Session
    inputs: Inputs
    verdict: Verdict
    assumed: frozenset[Open]
    """The parts of the recipe that are guesses: no file, user or firm convention gives them."""
    photos: Sequence[Pixels]
    """The user's photos, and then the built-in ones."""

    @property
    def family(self) -> Family:
        return self.verdict.reading.family

    @property
    def recipe(self) -> Recipe:
        return self.verdict.reading.recipe

    @property
    def resize(self) -> Resize:
        return self.verdict.reading.resize


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Puts the file's name before the messages of the code that reads it."""
    try:
        yield
    except (ModelError, FileError) as error:
        with about_setting(*error.keys):
            raise ModelError(f"Cannot serve {path.name}: {error}") from error


def analyse(
    path: Path, model: ir.Model, overrides: Overrides, samples: Sequence[Pixels] = ()
) -> Analysis:
    _check_can_hold_scores(model)
    loaded = Loaded(path, model, overrides, samples)
    inputs = loaded.inputs
    photo_sets = filter(len, (samples, built_in_photos()))
    trials = [PhotoTrial(loaded.session, inputs, photos) for photos in photo_sets]
    families = [loaded.at_own_size(family) for family in _families_to_try(loaded, trials)]
    if overrides.anchors and not any(isinstance(each, Anchored) for each in families):
        raise SettingError(
            f"--anchors is for undecoded heads, and this is read as {families[0].name}. "
            "Leave it out; a contract has anchors of its own.",
            "anchors",
        )
    for family in families:
        if lacking := family.lacks():
            raise ModelError(lacking)
    readings = [Reading.of(family, family.recipe(), inputs, overrides) for family in families]
    verdict = verdict_on(readings, trials if overrides.verify else (), loaded)

    assumed = verdict.reading.family.left_open()
    if verdict.instead_of or len(readings) > 1:  # no convention is known to hold for this file
        assumed |= {"resize", "channel order", "mean"}
    photos = (*samples, *built_in_photos())
    return Analysis(model, loaded.session, inputs, verdict, assumed_of(assumed, loaded), photos)


def assumed_of(left_open: set[Open], loaded: Loaded) -> frozenset[Open]:
    """The parts of `left_open` that neither the user nor the graph settles."""
    overrides, inputs = loaded.export.overrides, loaded.inputs
    settled: dict[Open, object] = {
        "size": loaded.known_size,
        "resize": overrides.resize or loaded.export.inner_size,
        "channel order": overrides.channel_order or inputs.is_grey,
        "mean": overrides.sets_scale or inputs.takes_bytes,
    }
    return frozenset(left_open - {what for what, by in settled.items() if by})


@about_setting("family")
def _families_to_try(loaded: Loaded, trials: Sequence[PhotoTrial]) -> list[Family]:
    """The family that the user chose, or else those that are recognised. Raises if none is."""
    export, overrides = loaded.export, loaded.export.overrides
    if overrides.contract:
        return [Contracted(export)]
    if not overrides.family:
        if refusal := dense_map_refusal(export):
            raise ModelError(refusal)
        if is_reader(export):  # its table would pass for rows of boxes
            raise ModelError(f"it is no detector. {advice(loaded, trials)}")
        if families := recognised(export):
            return families
        fault = f"its outputs ({outputs_text(export)}) match no detector family"
    elif not (family := named(overrides.family)(export)).fits():
        fault = f"its outputs ({outputs_text(export)}) do not fit {family.name}"
    elif overrides.verify and export.task not in (None, family.task) and not _is_cut_down(family):
        fault = (
            f"its metadata says that its task is {export.task}, and {family.name} is for "
            f"{family.task}"
        )
    else:
        return [family]
    raise ModelError(f"{fault}. {advice(loaded, trials)}")


def _is_cut_down(family: Family) -> bool:
    """Whether a graph was cut down to its boxes, though its metadata still names another task.

    It then has just one column of scores for each name in its metadata.
    """
    names = family.export.literal("names")
    return isinstance(names, dict | list) and len(names) == family.classes()


def _check_can_hold_scores(model: ir.Model) -> None:
    """Refuses an output that is quantised too coarsely to hold a score.

    That happens when boxes in pixels and scores are joined in one tensor, and so share one scale.
    """
    step = min(map(_step_of, model.graph.outputs), default=0)
    if step > _MAX_STEP:
        raise ModelError(
            f"its output is quantised in steps of {step:.3g}, so scores from 0 to 1 are lost, and "
            "it can never find anything. Boxes and scores share one INT8 scale. Serve the float "
            "export with --precision int8, or quantise it again with its head left in float."
        )


def _step_of(value: ir.Value) -> float:
    """The step between a quantised value's levels. It is 0 if the value is not quantised."""
    node = computed_by(value)
    if node is None or node.op_type != "DequantizeLinear":
        return 0
    scale = constant_of(node.inputs[1])
    return 0 if scale is None else float(scale.min())
