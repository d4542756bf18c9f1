"""Drafting a contract, from the reading that does best on photos."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from boxcar.build.contract_file import contract_text
from boxcar.build.samples import Samples
from boxcar.core.errors import ModelError
from boxcar.families.analysis import analyse
from boxcar.families.contracted import Contracted
from boxcar.families.export import outputs_text
from boxcar.families.family import Family, Recipe
from boxcar.families.layouts.family import LayoutFamily
from boxcar.families.layouts.layout import Field, Layout
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos
from boxcar.families.photos.guessing import best_guess
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.reading import Reading
from boxcar.families.registry import recognised

_CHECK_IT = (
    "Look at its boxes with: boxcar inspect MODEL --contract FILE --sample PHOTO --draw OUT.jpg"
)
_CONFIRMED = "Photos confirm its boxes ({share:.0%}), but do not show its scores' activation."
_UNCONFIRMED = "No photo confirms it, so expect to correct it. See docs/contracts.md."
_NO_FORM = "No form in docs/contracts.md fits its outputs, so these keys are only placeholders."


def draft_contract(path: Path, model: ir.Model, overrides: Overrides, samples: Samples) -> str:
    """The text of a contract for this model, with remarks on how far it can be trusted."""
    photos = list(samples.photos.values())
    loaded = Loaded(path, model.clone(), overrides, photos)
    try:
        verdict = analyse(path, model, replace(overrides, verify=True), photos).verdict
        known: Family | None = verdict.reading.family
    except ModelError:
        verdict = None
        known = next((each for each in recognised(loaded.export) if not each.lacks()), None)

    best: Reading | None
    # A contract has no key for mask weights or an angle.
    if verdict and isinstance(known, LayoutFamily) and not known.layout.extras:
        best, share = verdict.reading, verdict.consistency
    else:
        trial = PhotoTrial(loaded.session, loaded.inputs, photos or built_in_photos())
        guess = best_guess(loaded, trial, known)
        best = guess.reading if guess else None
        # A reading that a build refuses is not confirmed, however consistent its boxes are.
        is_refused = known is not None and verdict is None
        share = guess.consistency if guess and guess.is_confirmed and not is_refused else None

    remarks = [f"A draft for {path.name}: {outputs_text(loaded.export)}."]
    if share:
        remarks.append(_CONFIRMED.format(share=share))
    else:
        remarks.append(_UNCONFIRMED if best else _NO_FORM)
    best = best or _placeholder(loaded)
    if not known:
        remarks.append(
            "Photos do not show the input's commented keys. Take those from its training."
        )
    # Guesses become comments, because a written value counts as the user's own choice.
    guessed = set() if known else {"resize", "padding", "channel_order"}
    if (not known and best.recipe.is_scaled) or loaded.inputs.takes_bytes:
        guessed |= {"mean", "std"}
    if not (loaded.known_size or loaded.export.inner_size or known):
        guessed.add("size")
    assert isinstance(best.family, LayoutFamily)
    return contract_text(best.family.layout, best, [*remarks, _CHECK_IT], guessed)


def _placeholder(loaded: Loaded) -> Reading:
    """A reading that lets a draft show the keys even where nothing can be guessed."""
    rows = Field((next(iter(loaded.export.outputs), "output"),), "BNC")
    return Reading(Contracted(loaded.export, Layout(rows.at(0, 4), rows.at(4))), Recipe())
