"""Choosing among the readings of an export, by what photos show of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from boxcar.core.errors import ModelError
from boxcar.families.advice import advice
from boxcar.families.contracted import Contracted
from boxcar.families.family import NORMALISATIONS, Family
from boxcar.families.layouts.contract_keys import changes_between
from boxcar.families.layouts.family import Anchored, LaidOut
from boxcar.families.loaded import Loaded
from boxcar.families.photos.refining import LOOSE, tightest
from boxcar.families.photos.trial import CONFIRMED, SURE, Finding, PhotoTrial
from boxcar.families.reading import Reading
from boxcar.families.registry import recognised

_LOSES_UNDER = 0.6  # of the best reading's consistency

_OVERRIDE = "To serve it all the same, pass --no-verify."


class Verdict(NamedTuple):
    reading: Reading
    consistency: float | None = None
    """The reading's consistency on the photos. None if no photo confirms it."""
    instead_of: Reading | None = None
    """The usual reading, where the photos overruled it."""
    scatter: float | None = None
    """How far the rows that see one object disagree, as a share of its size."""


def verdict_on(offered: Sequence[Reading], trials: Sequence[PhotoTrial], loaded: Loaded) -> Verdict:
    """Chooses a reading by the first set of photos that confirms any.

    If none does, the file's own evidence decides.
    """
    faults: dict[Reading, str] = {}
    for trial in trials:
        findings = {
            each: Finding(fault=faults[each]) if each in faults else trial.of(each)
            for each in offered
        }
        if len(offered) > 1 or findings[offered[0]].consistency < SURE:
            for rival in _rivals(offered, loaded):
                if rival not in findings and not _is_settled(findings):
                    findings[rival] = trial.of(rival)
        if verdict := _decided(offered, findings):
            return _refined(verdict, trial)
        faults |= {reading: fault for reading in offered if (fault := findings[reading].fault)}

    standing = [reading for reading in offered if reading not in faults]
    if not standing:
        raise ModelError(
            f"read as {offered[0].describe()}, {faults[offered[0]]}. "
            f"{advice(loaded, trials)} {_OVERRIDE}"
        )
    if len(standing) > 1:
        names = [reading.family.name for reading in standing]
        flags = " or ".join(f"--family {name}" for name in names)
        raise ModelError(
            f"it reads as both {' and '.join(names)}, which decode differently. Pass {flags}."
        )
    if trials and (doubt := standing[0].family.unproven()):
        anchors = ", or its anchors as --anchors" * isinstance(standing[0].family, Anchored)
        raise ModelError(
            f"{doubt}, and no photo shows that they are read rightly. Pass --sample with photos of "
            f"its objects{anchors}. {_OVERRIDE}"
        )
    return Verdict(standing[0])


def _refined(verdict: Verdict, trial: PhotoTrial) -> Verdict:
    """Settles what finding the same objects leaves open: anchors, origins and keypoints' units."""
    family = verdict.reading.family
    if not isinstance(family, LaidOut):
        return verdict
    overrides = family.export.overrides
    fit = tightest(verdict.reading, family.variants(), trial)
    if isinstance(family, Contracted) and fit.reading != verdict.reading:
        raise _contradicted(verdict.reading, fit.reading, "its rows disagree on where an object is")
    chosen = fit.reading.family
    assert isinstance(chosen, LaidOut)
    is_guessed = isinstance(chosen, Anchored) and not overrides.anchors
    is_misscaled = tightest(fit.reading, chosen.with_other_scales(), trial).reading != fit.reading
    if is_misscaled or (is_guessed and (fit.scatter or 0) > LOOSE):
        fix = "Pass the widths and heights that it was trained with as --anchors."
        raise ModelError(
            f"its anchors are not {'any that boxcar knows' if is_guessed else 'those given'}: the "
            f"rows that see one object disagree by {fit.scatter:.0%} of its size. "
            f"{'Correct the contract.' if overrides.contract else fix} {_OVERRIDE}"
        )
    return verdict._replace(reading=fit.reading, scatter=fit.scatter)


def _is_settled(findings: dict[Reading, Finding]) -> bool:
    return max(finding.consistency for finding in findings.values()) >= SURE


def _decided(offered: Sequence[Reading], findings: dict[Reading, Finding]) -> Verdict | None:
    best = max(finding.consistency for finding in findings.values())
    if best < CONFIRMED:
        return None
    holding = [each for each in findings if findings[each].consistency >= _LOSES_UNDER * best]
    if own := [reading for reading in offered if reading in holding]:
        consistency = findings[own[0]].consistency
        return Verdict(own[0], consistency) if len(own) == 1 and consistency >= CONFIRMED else None

    usual = offered[0]
    winner = next(each for each in holding if findings[each].consistency >= CONFIRMED)
    overrides = usual.family.export.overrides
    other_outputs = winner.family not in [reading.family for reading in offered]
    other_family = type(winner.family) is not type(usual.family)
    other_scale = winner.recipe.is_scaled != usual.recipe.is_scaled
    is_refuted = other_outputs if overrides.contract else bool(overrides.family) and other_family
    if is_refuted or (other_scale and overrides.sets_scale):
        share = f"{findings[usual].consistency:.0%} of its boxes come again in the changed photos"
        raise _contradicted(usual, winner, findings[usual].fault or share)
    is_overruled = other_family or other_scale or not isinstance(usual.family, Anchored)
    return Verdict(winner, findings[winner].consistency, usual if is_overruled else None)


def _contradicted(given: Reading, better: Reading, sign: str) -> ModelError:
    """The error for a flag or a contract that loses to another reading."""
    family, overrides = given.family, given.family.export.overrides
    other = better.describe()
    if isinstance(family, Contracted) and isinstance(better.family, LaidOut):
        other += "".join(
            f"; {each}" for each in changes_between(family.layout, better.family.layout)
        )
    if overrides.family and type(better.family) is not type(family):
        fix = f"Pass --family {better.family.name} in its place."
    elif overrides.contract and better.family is not family:
        fix = "Correct the contract."
    else:
        fix = f"Leave out {overrides.place_of('mean', 'std')}."
    return ModelError(
        f"the photos contradict {given.describe()}: {sign}. They bear out {other}. "
        f"{fix} {_OVERRIDE}"
    )


def _rivals(offered: Sequence[Reading], loaded: Loaded) -> Iterator[Reading]:
    """Yields the readings to compare with: the other pixel scale, and then other outputs' forms."""
    inputs, overrides = loaded.inputs, loaded.export.overrides
    families: list[Family] = [reading.family for reading in offered]
    if overrides.sets_outputs:
        families += map(loaded.at_own_size, recognised(loaded.export))
    families += [variant for family in families for variant in family.variants()]
    any_scale = replace(overrides, mean=None, std=None)
    for family in (family for family in families if not family.lacks()):
        first = Reading.of(family, family.recipe(), inputs, overrides)
        yield first
        usual = family.recipe()
        recipes = [usual, *family.other_recipes(), *map(usual.normalised_as, NORMALISATIONS)]
        # Photos can tell only the scale, so means with the same scale are not compared.
        readings = (Reading.of(family, recipe, inputs, any_scale) for recipe in recipes)
        yield from (each for each in readings if each.recipe.is_scaled != first.recipe.is_scaled)
