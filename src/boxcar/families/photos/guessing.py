"""Finding a layout for an export, among all that its shapes allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from boxcar.families.contracted import Contracted
from boxcar.families.family import NORMALISATIONS, Family, Recipe
from boxcar.families.layouts.decode import decoded
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.layouts.guesses import guesses, near_misses
from boxcar.families.layouts.layout import Layout
from boxcar.families.loaded import Loaded
from boxcar.families.photos.margins import CONFIRMED, DECISIVE, LOOSE, is_contested
from boxcar.families.photos.refining import tightest
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.reading import Reading

_MAX_GUESSES = 120


class Guess(NamedTuple):
    """A guessed reading, for a draft contract, and what photos show of it."""

    reading: Reading
    """Its family is `Contracted`."""
    consistency: float
    scatter: float | None
    finds_objects: bool

    @property
    def is_confirmed(self) -> bool:
        return self.consistency >= CONFIRMED and (self.scatter or 0) < LOOSE


def best_guess(loaded: Loaded, trial: PhotoTrial, known: Family | None = None) -> Guess | None:
    """The guess that does best on the photos. None if they show a fault in every one.

    If a family is known to read the export, its reading is the likeliest.
    """
    layouts = _layouts(loaded, known)
    best, most, finds_objects = None, 0.0, False
    for reading in _readings(loaded, layouts, known):
        finding = trial.of(reading)
        if finding.fault:
            continue
        # A guess is less likely than those before it, so it must beat them clearly.
        if best is None or is_contested(most, finding.consistency):
            best, most, finds_objects = reading, finding.consistency, finding.finds_objects
        if most >= DECISIVE:
            break
    if best is None:
        return None
    if most < CONFIRMED:
        return Guess(best, most, None, finds_objects)
    assert isinstance(best.family, Contracted)
    alike = [each for each in layouts if each.scores == best.family.layout.scores]
    rivals = (
        Contracted(loaded.export, each) for each in [*alike, *near_misses(best.family.layout)]
    )
    fit = tightest(best, rivals, trial)
    return Guess(fit.reading, trial.of(fit.reading).consistency, fit.scatter, finds_objects)


def _layouts(loaded: Loaded, known: Family | None) -> list[Layout]:
    every = list(islice(guesses(loaded.export), _MAX_GUESSES))
    if isinstance(known, InferredFamily):
        return list(dict.fromkeys([known.layout, *known.layouts(), *every]))
    return sorted(every, key=lambda each: not (known and _decodes_as(each, known)))


def _decodes_as(layout: Layout, family: Family) -> bool:
    export = family.export
    with np.errstate(all="ignore"):
        own = decoded(layout, export.outputs, export.width, export.height)
        theirs = family.decode(export.outputs, export.width, export.height)
    return own.shape == theirs.shape and np.allclose(own, theirs, atol=1e-3)


def _readings(loaded: Loaded, layouts: Sequence[Layout], known: Family | None) -> Iterator[Reading]:
    export = loaded.export
    usual = [known.recipe(), *known.other_recipes()] if known else [Recipe()]
    recipes = dict.fromkeys([*usual, *map(usual[0].normalised_as, NORMALISATIONS)])
    for layout in layouts:
        for recipe in recipes:
            yield Reading.of(Contracted(export, layout), recipe, loaded.inputs, export.overrides)
