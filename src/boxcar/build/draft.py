"""Drafting a contract, from the guess that does best on photos."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import onnx_ir as ir

from boxcar.build.contract_file import contract_text
from boxcar.build.samples import Samples
from boxcar.families.contracted import Contracted
from boxcar.families.export import outputs_text
from boxcar.families.family import NORMALISATIONS, Family, Recipe
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.guesses import guesses
from boxcar.families.layouts.layout import Field, Layout
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos
from boxcar.families.photos.trial import SURE, PhotoTrial
from boxcar.families.photos.verdict import CONFIRMED
from boxcar.families.reading import Reading
from boxcar.families.registry import recognised

_MAX_GUESSES = 120
_MUCH_BETTER = 1.25  # a guess is less likely than those before it, so it must beat them clearly
_CHECK_IT = (
    "Look at its boxes with: boxcar inspect MODEL --contract FILE --sample PHOTO --draw OUT.jpg"
)


def draft_contract(path: Path, model: ir.Model, overrides: Overrides, samples: Samples) -> str:
    photos = list(samples.photos.values())
    loaded = Loaded(path, model, overrides, photos)
    trial = PhotoTrial(loaded.session, loaded.inputs, photos or built_in_photos())
    known = recognised(loaded.export)
    readings = list(_readings(loaded, known))
    best, most = readings[0] if readings else _any(loaded), -1.0
    for reading in readings:
        finding = trial.of(reading)
        if not finding.fault and (
            most < 0 or finding.consistency > max(most * _MUCH_BETTER, CONFIRMED)
        ):
            best, most = reading, finding.consistency
        if most >= SURE:
            break

    verdict = "No photo confirms it, so expect to correct it. See docs/contracts.md."
    if most >= CONFIRMED:
        verdict = f"Photos bear it out ({most:.0%}), but cannot tell a sigmoid from a softmax."
    # Guesses become comments, because a written value counts as the user's own choice.
    guessed = set() if known else {"resize", "padding", "channel_order"}
    if (not known and best.recipe.is_scaled) or loaded.inputs.takes_bytes:
        guessed |= {"mean", "std"}
    if not (loaded.known_size or loaded.export.inner_size):
        guessed.add("size")
    remarks = [f"A draft for {path.name}: {outputs_text(loaded.export)}.", verdict, _CHECK_IT]
    assert isinstance(best.family, Contracted)
    return contract_text(best.family.layout, best, remarks, guessed)


def _readings(loaded: Loaded, known: list[Family]) -> Iterator[Reading]:
    """Yields the readings to try, the likeliest first."""
    export = loaded.export
    usual = [known[0].recipe(), *known[0].other_recipes()] if known else [Recipe()]
    recipes = dict.fromkeys([*usual, *map(usual[0].normalised_as, NORMALISATIONS)])
    own = [each.layout for each in known if isinstance(each, LaidOut) and not each.lacks()]
    for layout in dict.fromkeys([*own, *islice(guesses(export), _MAX_GUESSES)]):
        for recipe in recipes:
            yield Reading.of(Contracted(export, layout), recipe, loaded.inputs, export.overrides)


def _any(loaded: Loaded) -> Reading:
    """A placeholder reading, so that a draft shows the keys even where nothing can be guessed."""
    rows = Field((next(iter(loaded.export.outputs), "output"),), "BNC")
    return Reading(Contracted(loaded.export, Layout(rows.at(0, 4), rows.at(4))), Recipe())
