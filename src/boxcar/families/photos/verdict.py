"""Choosing among the readings of an export, by what photos show of each.

The file and the flags give the usual reading, or a few of them. Photos may put another in its
place, or choose among the few, only by a wide margin. If they favour another by a thin one, the
model is refused. `margins.py` has the thresholds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from boxcar.core.errors import ModelError, about_setting
from boxcar.families.advice import advice
from boxcar.families.contracted import Contracted
from boxcar.families.family import NORMALISATIONS, Family
from boxcar.families.layouts.contract_keys import changes_between
from boxcar.families.layouts.family import Anchored, InferredFamily
from boxcar.families.loaded import Loaded
from boxcar.families.photos.margins import (
    CONFIRMED,
    DECISIVE,
    DECISIVE_SCATTER_RATIO,
    LOOSE,
    is_contested,
    is_decisive,
)
from boxcar.families.photos.refining import Fit, about_as_tight, anchors_text, tightest
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.reading import Reading
from boxcar.families.registry import recognised
from boxcar.families.usual_recipes import suggestions

_OVERRIDE = "To serve it all the same, pass --no-verify."


class Verdict(NamedTuple):
    """The reading that is served, and what photos showed of it."""

    reading: Reading
    consistency: float | None = None
    """The reading's consistency on the photos. None if no photo confirms it."""
    instead_of: Reading | None = None
    """The usual reading, where the photos overruled it."""
    scatter: float | None = None
    """How far the rows that see one object disagree, as a share of its size."""


class _Score(NamedTuple):
    """A reading's result on the set of photos that suits it best."""

    reading: Reading
    consistency: float = 0
    trial: PhotoTrial | None = None
    fault: str | None = None

    def clause(self) -> str:
        return self.fault or f"{self.consistency:.0%} of its boxes recur in the changed photos"


def verdict_on(
    usual_readings: Sequence[Reading], trials: Sequence[PhotoTrial], loaded: Loaded
) -> Verdict:
    """Chooses the reading to serve, or raises `ModelError`. With no `trials`, no photo is run."""
    usual = [_scored(reading, trials) for reading in usual_readings]
    scores = _with_rivals(usual, trials, loaded)
    best = max(scores, key=lambda score: score.consistency)
    losers = (score.consistency for score in usual if score is not best)
    if is_decisive(best.consistency, max(losers, default=0)):
        return _refined(best) if best in usual else _overruled(usual[0], _likeliest(best, scores))

    faultless = [score for score in usual if not score.fault]
    if len(faultless) > 1:
        raise _ambiguous([score.reading.family.name for score in faultless])
    own = faultless[0] if faultless else usual[0]
    verdict = _refined(own) if own.consistency >= CONFIRMED else Verdict(own.reading)
    if is_contested(verdict.consistency or own.consistency, best.consistency):
        rival = _likeliest(best, scores)
        _refuse_contradicted_settings(own, rival.reading)
        raise _too_close(own, rival, _recipe_lines(own.reading, rival.reading, loaded))
    if own.fault:
        raise ModelError(
            f"read as {own.reading.describe()}, {own.fault}. {advice(loaded, trials)} {_OVERRIDE}"
        )
    if trials and verdict.consistency is None:
        _refuse_unproven(own.reading.family)
    return verdict


def _scored(reading: Reading, trials: Sequence[PhotoTrial]) -> _Score:
    """Tries the sets of photos in turn. A fault counts unless an earlier set has confirmed it."""
    best = _Score(reading)
    for trial in trials:
        finding = trial.of(reading)
        if finding.fault and best.consistency < CONFIRMED:
            return _Score(reading, fault=finding.fault)
        if finding.consistency > best.consistency:
            best = _Score(reading, finding.consistency, trial)
        if best.consistency >= DECISIVE:
            break
    return best


def _with_rivals(usual: list[_Score], trials: Sequence[PhotoTrial], loaded: Loaded) -> list[_Score]:
    """Adds the scores of other readings, the likeliest first, until one is decisive."""
    scores = {score.reading: score for score in usual}
    rivals = _rivals(list(scores), loaded)
    while trials and max(score.consistency for score in scores.values()) < DECISIVE:
        rival = next((reading for reading in rivals if reading not in scores), None)
        if rival is None:
            break
        scores[rival] = _scored(rival, trials)
    return list(scores.values())


def _likeliest(best: _Score, scores: list[_Score]) -> _Score:
    """The first score that is about as good as the best, and differs from it only in its mean."""
    return next(
        score
        for score in scores
        if score.reading.family is best.reading.family
        and score.reading.recipe.is_scaled == best.reading.recipe.is_scaled
        and not is_contested(score.consistency, best.consistency)
    )


def _overruled(loser: _Score, winner: _Score) -> Verdict:
    _refuse_contradicted_settings(loser, winner.reading)
    usual, verdict = loser.reading, _refined(winner)
    # No set of published anchors is the usual one, so choosing another overrules nothing.
    only_anchors_differ = (
        isinstance(usual.family, Anchored)
        and type(winner.reading.family) is type(usual.family)
        and winner.reading.recipe.is_scaled == usual.recipe.is_scaled
    )
    return verdict if only_anchors_differ else verdict._replace(instead_of=usual)


def _refined(score: _Score) -> Verdict:
    """Settles by scatter what consistency leaves open: anchors, origins and keypoints' units."""
    reading, trial, family = score.reading, score.trial, score.reading.family
    if not isinstance(family, InferredFamily):
        return Verdict(reading, score.consistency)
    assert trial is not None
    fit = tightest(reading, family.variants(), trial)
    if fit.reading == reading:
        _check_anchors(fit, trial)
        return Verdict(reading, score.consistency, scatter=fit.scatter)
    if isinstance(family, Contracted):
        raise _contradicted(reading, fit.reading, "its rows disagree on where an object is")
    _check_anchors(fit, trial)
    own = Fit(reading, trial.scatter(reading))
    assert own.scatter and fit.scatter
    if fit.scatter >= DECISIVE_SCATTER_RATIO * own.scatter:
        raise _too_close(own, fit)
    return Verdict(fit.reading, trial.of(fit.reading).consistency, scatter=fit.scatter)


@about_setting("anchors")
def _check_anchors(fit: Fit, trial: PhotoTrial) -> None:
    """Refuses anchors that fit badly, or that were guessed and fit little better than others."""
    family, overrides = fit.reading.family, fit.reading.family.export.overrides
    assert isinstance(family, InferredFamily)
    is_guessed = isinstance(family, Anchored) and not overrides.anchors
    is_misscaled = tightest(fit.reading, family.with_other_scales(), trial).reading != fit.reading
    if is_misscaled or (is_guessed and (fit.scatter or 0) > LOOSE):
        fix = "Pass the widths and heights that it was trained with as --anchors."
        raise ModelError(
            f"its anchors are not {'any that boxcar knows' if is_guessed else 'those given'}: "
            f"{fit.clause()}. {'Correct the contract.' if overrides.contract else fix} {_OVERRIDE}"
        )
    if is_guessed and family.unproven():
        others = (each for each in family.variants() if anchors_text(each) != anchors_text(family))
        if rival := about_as_tight(fit, others, trial):
            raise ModelError(
                "the photos do not show which anchors it has, as two published sets fit about "
                "equally well. Pass --sample with more photos of its objects, or add the set that "
                f"it was trained with:{_anchors_line(family)}{_anchors_line(rival)}"
            )


def _refuse_unproven(family: Family) -> None:
    if doubt := family.unproven():
        anchors = ", or its anchors as --anchors" if isinstance(family, Anchored) else ""
        raise ModelError(
            f"{doubt}, and no photo shows that they are read correctly. Pass --sample with photos "
            f"of its objects{anchors}. {_OVERRIDE}"
        )


def _refuse_contradicted_settings(loser: _Score, better: Reading) -> None:
    """Photos never overrule a flag or a contract. Raises if the better reading goes against one."""
    given, overrides = loser.reading, loser.reading.family.export.overrides
    against_contract = overrides.contract and better.family is not given.family
    against_family = overrides.family and type(better.family) is not type(given.family)
    against_scale = overrides.sets_scale and better.recipe.is_scaled != given.recipe.is_scaled
    if against_contract or against_family or against_scale:
        raise _contradicted(given, better, loser.clause())


def _ambiguous(names: list[str]) -> ModelError:
    flags = " or ".join(f"--family {name}" for name in names)
    return ModelError(
        f"it reads as both {' and '.join(names)}, which decode differently. Pass {flags}."
    )


def _too_close(usual: _Score | Fit, rival: _Score | Fit, recipe_lines: str = "") -> ModelError:
    """The error for photos that favour another reading, but by too little to take it."""
    first, second = usual.reading.family, rival.reading.family
    lines = ""
    if type(second) is not type(first):
        lines = f"\n\n  --family {second.name}"
    elif anchors_text(second) != anchors_text(first):
        lines = _anchors_line(second)
    elif second is not first:
        lines = "\n\n  # `boxcar inspect MODEL --write-contract FILE` drafts it\n  --contract FILE"
    return ModelError(
        f"the photos favour another reading, but not clearly. Read as {usual.reading.describe()}, "
        f"{usual.clause()}. Read as {rival.reading.describe()}, {rival.clause()}. Pass --sample "
        "with more photos of its objects. If you know which reading is right, pass --no-verify "
        f"for the first, or add this for the second:{lines}{recipe_lines}"
    )


def _anchors_line(family: Family) -> str:
    return f"\n\n  --anchors {anchors_text(family).replace(' ', ',')}"


def _recipe_lines(usual: Reading, rival: Reading, loaded: Loaded) -> str:
    if rival.recipe == usual.recipe:
        return ""
    recipe = replace(rival.recipe, size=(rival.resize.width, rival.resize.height))
    return suggestions({"its recipe": recipe}, loaded.inputs)


def _contradicted(given: Reading, better: Reading, sign: str) -> ModelError:
    """The error for a flag or a contract that loses to another reading."""
    family, overrides = given.family, given.family.export.overrides
    other = better.describe()
    if isinstance(family, Contracted) and isinstance(better.family, InferredFamily):
        other += "".join(
            f"; {each}" for each in changes_between(family.layout, better.family.layout)
        )
    if overrides.family and type(better.family) is not type(family):
        key, fix = "family", f"Pass --family {better.family.name} in its place."
    elif overrides.contract and better.family is not family:
        key, fix = "contract", "Correct the contract."
    else:
        key, fix = overrides.scale_key, f"Leave out {overrides.place_of('mean', 'std')}."
    error = ModelError(
        f"the photos contradict {given.describe()}: {sign}. They confirm {other}. {fix} {_OVERRIDE}"
    )
    error.keys = (key,)
    return error


def _rivals(usual_readings: Sequence[Reading], loaded: Loaded) -> Iterator[Reading]:
    """Yields the readings to compare with: the other pixel scale, and then other layouts."""
    inputs, overrides = loaded.inputs, loaded.export.overrides
    families: list[Family] = [reading.family for reading in usual_readings]
    if overrides.sets_outputs:
        families += map(loaded.at_own_size, recognised(loaded.export))
    families += [variant for family in families for variant in family.variants()]
    any_scale = replace(overrides, mean=None, std=None)
    for family in (family for family in families if not family.lacks()):
        first = Reading.of(family, family.recipe(), inputs, overrides)
        yield first
        usual = family.recipe()
        recipes = [usual, *family.other_recipes(), *map(usual.normalised_as, NORMALISATIONS)]
        # Photos show only the scale, so means with the same scale are not compared.
        readings = (Reading.of(family, recipe, inputs, any_scale) for recipe in recipes)
        yield from (each for each in readings if each.recipe.is_scaled != first.recipe.is_scaled)
