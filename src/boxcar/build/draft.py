"""A first draft of a contract: the guess that photos bear out best."""

from __future__ import annotations

from itertools import islice
from pathlib import Path

import onnx_ir as ir

from boxcar.build.contract_file import contract_text
from boxcar.build.samples import Samples
from boxcar.families.contracted import Contracted
from boxcar.families.export import outputs_text
from boxcar.families.family import NORMALISATIONS, Recipe
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.guesses import guesses
from boxcar.families.layouts.layout import Field, Layout
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.photos.verdict import CONFIRMED
from boxcar.families.reading import Reading
from boxcar.families.registry import recognised

_MOST_GUESSES = 120
_MUCH_BETTER = 1.25  # a guess is less likely than those before it, so it must beat them clearly
_CHECK_IT = (
    "Look at its boxes with: boxcar inspect MODEL --contract FILE --sample PHOTO --draw OUT.jpg"
)


def draft_contract(path: Path, model: ir.Model, overrides: Overrides, samples: Samples) -> str:
    photos = list(samples.photos.values())
    loaded = Loaded(path, model, overrides, photos)
    export, known = loaded.export, recognised(loaded.export)
    trial = PhotoTrial(loaded.session, loaded.inputs, photos or built_in_photos())
    usual = known[0].recipe() if known else Recipe()
    recipes = dict.fromkeys([usual, *map(usual.normalised_as, NORMALISATIONS)])
    own = [family.layout for family in known if isinstance(family, LaidOut) and not family.lacks()]
    # With no guess, any output will do to show the keys.
    blank = Field((next(iter(export.outputs), "output"),), "BNC")
    layouts = [*own, *islice(guesses(export), _MOST_GUESSES)]
    layout = layouts[0] if layouts else Layout(blank.at(0, 4), blank.at(4))
    best, most = (
        (layout, Reading.of(Contracted(export, layout), usual, loaded.inputs, overrides)),
        0.0,
    )
    for layout in dict.fromkeys(layouts):
        family = Contracted(export, layout)
        for recipe in recipes:
            reading = Reading.of(family, recipe, loaded.inputs, overrides)
            if (consistency := trial.of(reading).consistency) > most * _MUCH_BETTER:
                best, most = (layout, reading), consistency

    verdict = "No photo confirms it, so expect to correct it. See docs/contracts.md."
    if most >= CONFIRMED:
        verdict = (
            f"Photos bear it out ({most:.0%}), but cannot tell the channel order, mean, resize "
            "or activation. Check those."
        )
    remarks = [f"A draft for {path.name}, which gives {outputs_text(export)}.", verdict, _CHECK_IT]
    return contract_text(*best, remarks)
