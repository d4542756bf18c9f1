"""Choosing among readings that find the same objects, by how well their rows agree on them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from boxcar.families.family import Family
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.photos.margins import CLEARLY_LESS, CONFIRMED, TIGHT
from boxcar.families.photos.trial import PhotoTrial
from boxcar.families.reading import Reading


class Fit(NamedTuple):
    """A reading and its scatter, which is None if it finds no object."""

    reading: Reading
    scatter: float | None

    def clause(self) -> str:
        return f"the rows that see one object disagree by {self.scatter:.1%} of its size"


def tightest(reading: Reading, rivals: Iterable[Family], trial: PhotoTrial) -> Fit:
    """The reading itself, unless the rows of a rival agree clearly better."""
    best = Fit(reading, trial.scatter(reading))
    for rival in (replace(reading, family=family) for family in rivals):
        if best.scatter is None or best.scatter <= TIGHT:
            break
        best = _fit_under(CLEARLY_LESS * best.scatter, rival, trial) or best
    return best


def about_as_tight(fit: Fit, rivals: Iterable[Family], trial: PhotoTrial) -> Family | None:
    """The first rival that this fit does not clearly beat."""
    if fit.scatter is None or fit.scatter <= TIGHT:
        return None
    for family in rivals:
        if _fit_under(fit.scatter / CLEARLY_LESS, replace(fit.reading, family=family), trial):
            return family
    return None


def anchors_text(family: Family) -> str:
    """Its anchors as `10,13 16,30`. It is empty for a family that has none."""
    grid = family.layout.grid if isinstance(family, InferredFamily) else None
    return " ".join(f"{x:g},{y:g}" for x, y in grid.anchors) if grid else ""


def _fit_under(limit: float, reading: Reading, trial: PhotoTrial) -> Fit | None:
    """The reading's fit, if the photos confirm it and its scatter is under the limit."""
    scatter = trial.scatter(reading)
    if scatter and scatter < limit and trial.of(reading).consistency >= CONFIRMED:
        return Fit(reading, scatter)
    return None
