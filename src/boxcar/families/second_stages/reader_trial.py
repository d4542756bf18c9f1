"""Choosing how a reader is fed and decoded, by having it read texts that are drawn for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.errors import ModelError, about_setting
from boxcar.families.family import NORMALISATIONS, Recipe
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import fitted
from boxcar.families.reading import Reading
from boxcar.families.second_stages.drawn_texts import drawn_texts
from boxcar.families.second_stages.read import Reader
from boxcar.families.usual_recipes import FOR_CROPS, PADDLE_OCR, suggestions

_MIN_SHARE = 0.7  # of the characters, which a right reading gets even in a font that is new to it
_MIN_LEAD, _MIN_LEAD_OVER_DEFAULT = 0.01, 0.04  # by which a less usual choice must be better
_MIN_CTC_STEPS = 14  # readers with slots have fewer
# Many CRNNs took these from one project, Sierkinhane/CRNN_Chinese_Characters_Rec.
_CRNN = Recipe(mean=(0.588 * 255,) * 3, std=(0.193 * 255,) * 3)
_OVERRIDE = "To serve it all the same, pass --no-verify."


class Attempt(NamedTuple):
    """How well one form and one recipe read the drawn texts."""

    reader: Reader
    recipe: Recipe
    texts: Sequence[str] = ()
    share: float = 0
    """The share of the drawn characters that it read."""
    merit: float = 0
    """That share, lowered by up to a fifth for low scores."""

    @property
    def reads(self) -> bool:
        return self.share >= _MIN_SHARE


def choose_form_and_recipe(
    reader: Reader, loaded: Loaded, stated: Recipe | None, is_alone: bool
) -> Attempt:
    """Finds how the reader is decoded and fed. Raises `ModelError` if nothing shows that.

    An entry that gives a part of the recipe keeps PaddleOCR's for the rest, unless another clearly
    reads better. That does not hold for a model with further heads, as PaddleOCR has none.
    """
    overrides = loaded.export.overrides
    trial = _Trial(reader, loaded)
    start = stated or PADDLE_OCR
    keeps_defaults = overrides.sets_recipe and is_alone
    is_paddles = "paddle" in loaded.export.producer.lower() or not loaded.inputs.fixed_sides[0]
    if not (stated or keeps_defaults or is_paddles):
        # Channels come last in Keras, which has RGB. Most others read their pictures with OpenCV.
        start = replace(start, resize="stretch").in_order(
            "rgb" if loaded.inputs.channels_last else "bgr"
        )
    usual = trial.attempt(start, overrides)
    if not overrides.verify:
        return usual if usual.reads else trial.untested(usual, stated)
    if stated and usual.reads:
        return usual
    lead = _MIN_LEAD_OVER_DEFAULT if keeps_defaults else _MIN_LEAD
    best = trial.search(start, overrides, lead)
    if best.reads:
        return best
    other = trial.search(start, Overrides(), _MIN_LEAD)
    if other.reads:
        raise ModelError(
            f"fed as you say, it reads {best.share:.0%} of the characters in drawn texts. "
            f"It reads {other.share:.0%} with {other.recipe.input_text()} and --resize "
            f"{other.recipe.resize}. Correct the recipe, or leave it out. {_OVERRIDE}"
        )
    trial.check_characters()
    if not (stated or overrides.sets_recipe):
        raise ModelError(
            "nothing says how it is fed, and no usual recipe makes it read texts that are drawn "
            "from its characters. Check its --labels, and give the recipe that it was "
            f"trained with. The usual ones are:{suggestions(FOR_CROPS, loaded.inputs)}"
        )
    return trial.untested(usual, stated)


class _Trial:
    """Runs a reader on the drawn texts, once for each recipe, and scores every form on the runs."""

    def __init__(self, reader: Reader, loaded: Loaded) -> None:
        self._loaded = loaded
        self._readers = [reader.in_form(form) for form in reader.forms()]
        longest = min(each.rows() for each in self._readers)
        self._drawn = drawn_texts(reader.dictionary.characters, longest)
        self._attempts: dict[Recipe, list[Attempt]] = {}

    def search(self, start: Recipe, overrides: Overrides, lead: float) -> Attempt:
        """Changes one part of the recipe at a time, and keeps what reads better."""
        modes: tuple[Any, ...] = (start.resize, "stretch", "line")
        scales = [start, *map(start.normalised_as, (*NORMALISATIONS, _CRNN))]
        best = _best_of((self.attempt(each, overrides) for each in scales), lead)
        fitting = (replace(best.recipe, resize=mode) for mode in modes)
        best = _best_of((self.attempt(each, overrides) for each in fitting), lead)
        orders = (best.recipe, best.recipe.in_order("rgb"), best.recipe.in_order("bgr"))
        return _best_of((self.attempt(each, overrides) for each in orders), _MIN_LEAD_OVER_DEFAULT)

    def attempt(self, recipe: Recipe, overrides: Overrides) -> Attempt:
        """The best form with this recipe, as the entry's keys change it."""
        recipe = Reading.of(self._readers[0], recipe, self._loaded.inputs, overrides).recipe
        if recipe not in self._attempts:
            runs = [self._run(recipe, each.pixels) for each in self._drawn]
            self._attempts[recipe] = [self._scored(each, recipe, runs) for each in self._readers]
        return _best_of(self._attempts[recipe], _MIN_LEAD)

    @about_setting("labels")
    def check_characters(self) -> None:
        """Refuses a dictionary that gives the right pattern of repeats, but other characters."""
        for attempt in (each for own in self._attempts.values() for each in own):
            pairs = [
                (each.text, read) for each, read in zip(self._drawn, attempt.texts, strict=True)
            ]
            alike = [(drawn, read) for drawn, read in pairs if _runs_in(drawn) == _runs_in(read)]
            if len(alike) > len(pairs) / 2:
                drawn, read = min(alike, key=lambda pair: _likeness(*pair))
                raise ModelError(
                    f"with the characters of {attempt.reader.dictionary.source}, it reads {drawn} "
                    f"as {read!r}. Give as --labels those that it was trained with, in their "
                    f"order. {_OVERRIDE}"
                )

    def untested(self, usual: Attempt, stated: Recipe | None) -> Attempt:
        """Chooses a form without the drawn texts: the one that reads least in a grey picture."""
        outputs = self._run(usual.recipe, np.full((48, 320, 3), 128, np.uint8))
        given = usual.reader.settings.decoding
        shares = {
            each: float((each.best_at_each_step(outputs)[0] == each.form.blank).mean())
            for each in self._readers
            if each.form.decoding == (given or "ctc")
        }
        reader = max(shares, key=shares.__getitem__)
        is_paddles = stated is not None and stated.resize == "line"
        if not (given or is_paddles or reader.rows() >= _MIN_CTC_STEPS):
            raise ModelError(
                "it reads no drawn text, so nothing shows how its output is decoded. Give its "
                "--decoding, which is ctc, slots or attention."
            )
        return Attempt(reader, usual.recipe)

    def _run(self, recipe: Recipe, picture: Pixels) -> Mapping[str, Array]:
        resize = replace(Reading(self._readers[0], recipe).resize, rectangular=False)
        feed = self._loaded.inputs.feed(fitted(picture, resize), recipe)
        return self._loaded.session.run(feed, np.float32)

    def _scored(
        self, reader: Reader, recipe: Recipe, runs: Sequence[Mapping[str, Array]]
    ) -> Attempt:
        texts, shares, merits = [], [], []
        for drawn, outputs in zip(self._drawn, runs, strict=True):
            ids, scores = reader.best_at_each_step(outputs)
            counts = reader.characters_among(ids)
            texts.append("".join(reader.form.names[each] for each in ids[counts]).replace(" ", ""))
            shares.append(_likeness(drawn.text, texts[-1]))
            mean_score = float(scores[counts].mean()) if counts.any() else 0
            merits.append(shares[-1] * (0.8 + 0.2 * mean_score))
        count = max(1, len(runs))
        return Attempt(reader, recipe, texts, sum(shares) / count, sum(merits) / count)


def _best_of(attempts: Iterable[Attempt], lead: float) -> Attempt:
    """The earliest, unless a later one is better by `lead`."""
    best, *others = attempts
    for each in others:
        best = each if each.merit > best.merit + lead else best
    return best


def _likeness(drawn: str, read: str) -> float:
    drawn, read = (each.upper().replace("O", "0") for each in (drawn, read))
    blocks = SequenceMatcher(None, drawn, read).get_matching_blocks()
    return sum(block.size for block in blocks) / max(len(drawn), len(read))


def _runs_in(text: str) -> list[int]:
    """How often each character comes in a row, which no wrong dictionary changes."""
    return [len(list(run)) for _, run in groupby(text)]
