"""Choosing among the readings of an export, by what photos show of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from boxcar.core.errors import ModelError
from boxcar.families.family import NORMALISATIONS, Family
from boxcar.families.loaded import Loaded
from boxcar.families.photos.trial import SURE, Finding, PhotoTrial
from boxcar.families.reading import Reading
from boxcar.families.registry import USE_A_CONTRACT, recognised

# docs/models.md has the measurements behind these.
CONFIRMED = 0.4
_LOSES_UNDER = 0.6  # of the best reading's consistency

_OVERRIDE = "To serve it all the same, pass --no-verify."


class Verdict(NamedTuple):
    reading: Reading
    consistency: float | None = None
    """The reading's consistency on the photos. None if no photo confirms it."""
    instead_of: Reading | None = None
    """The usual reading, where the photos overruled it."""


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
            return verdict
        faults |= {reading: fault for reading in offered if (fault := findings[reading].fault)}

    standing = [reading for reading in offered if reading not in faults]
    if not standing:
        raise ModelError(
            f"read as {offered[0].describe()}, {faults[offered[0]]}. {_advice(offered[0])} "
            f"{_OVERRIDE}"
        )
    if len(standing) > 1:
        names = [reading.family.name for reading in standing]
        flags = " or ".join(f"--family {name}" for name in names)
        raise ModelError(
            f"it reads as both {' and '.join(names)}, which decode differently. Pass {flags}."
        )
    return Verdict(standing[0])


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
    other_scale = winner.recipe.is_scaled != usual.recipe.is_scaled
    if (other_outputs and overrides.sets_outputs) or (other_scale and overrides.sets_scale):
        lost = findings[usual].fault or (
            f"{findings[usual].consistency:.0%} of its boxes come again in the changed photos"
        )
        flags = "--family" if other_outputs and overrides.sets_outputs else "--mean and --std"
        fix = "Correct the contract." if overrides.contract else f"Leave out {flags}."
        raise ModelError(
            f"the photos contradict {usual.describe()}: {lost}. They bear out "
            f"{winner.describe()} ({findings[winner].consistency:.0%}). {fix} {_OVERRIDE}"
        )
    return Verdict(winner, findings[winner].consistency, instead_of=usual)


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


def _advice(reading: Reading) -> str:
    overrides = reading.family.export.overrides
    if overrides.contract:
        return "Correct the contract."
    return "Leave out --family." if overrides.family else USE_A_CONTRACT
