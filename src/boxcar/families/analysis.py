"""Working out what a model file is: its family, input size, recipe and classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from boxcar.core.arrays import Pixels
from boxcar.core.errors import FileError, ModelError, UsageError
from boxcar.core.geometry import Resize
from boxcar.families.coarse_outputs import check_can_hold_scores
from boxcar.families.family import Family, Open, Recipe
from boxcar.families.inputs import Inputs
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.photos.verdict import Verdict, verdict_on
from boxcar.families.reading import Reading
from boxcar.families.registry import offered
from boxcar.families.yolov5_undecoded import YoloV5Undecoded
from boxcar.graph.session import Session


@dataclass(frozen=True)
class Analysis:
    model: ir.Model
    session: Session
    inputs: Inputs
    verdict: Verdict
    assumed: frozenset[Open]
    """What neither the file, the user nor a firm convention settles."""
    photos: Sequence[Pixels]
    """The user's, and then the built-in ones."""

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
        raise ModelError(f"Cannot serve {path.name}: {error}") from error


def analyse(
    path: Path, model: ir.Model, overrides: Overrides, samples: Sequence[Pixels] = ()
) -> Analysis:
    check_can_hold_scores(model)
    loaded = Loaded(path, model, overrides, samples)
    inputs = loaded.inputs
    families = [loaded.at_own_size(family) for family in offered(loaded.export)]
    if overrides.anchors and not any(isinstance(each, YoloV5Undecoded) for each in families):
        raise UsageError(
            f"--anchors is for {YoloV5Undecoded.name}, and this is read as {families[0].name}. "
            "Leave it out; a contract has anchors of its own."
        )
    for lacking in filter(None, (family.lacks() for family in families)):
        raise ModelError(lacking)
    readings = [Reading.of(family, family.recipe(), inputs, overrides) for family in families]
    photo_sets = filter(len, (samples, built_in_photos()) if overrides.verify else ())
    trials = [PhotoTrial(loaded.session, inputs, photos) for photos in photo_sets]
    verdict = verdict_on(readings, trials, loaded)

    assumed = verdict.reading.family.left_open()
    if verdict.instead_of or len(readings) > 1:  # no convention is known to hold for this file
        assumed |= {"resize", "channel order", "mean"}
    settled: dict[Open, object] = {
        "size": loaded.known_size,
        "resize": overrides.resize or loaded.export.inner_size,
        "channel order": overrides.channel_order or inputs.is_grey,
        "mean": overrides.sets_scale or inputs.takes_bytes,
    }
    assumed -= {what for what, by in settled.items() if by}
    photos = (*samples, *built_in_photos())
    return Analysis(model, loaded.session, inputs, verdict, frozenset(assumed), photos)
