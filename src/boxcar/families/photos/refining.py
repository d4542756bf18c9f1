"""Choosing among readings that find the same objects, by how well their rows agree on them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from boxcar.families.family import Family
from boxcar.families.photos.trial import CONFIRMED, PhotoTrial
from boxcar.families.reading import Reading

# docs/performance.md has the measurements behind these.
LOOSE = 0.075
"""A scatter that no right reading of a sound model has shown."""
_TIGHT = 0.02  # and one that no wrong reading has
_WINS_UNDER = 0.8  # of the other's scatter


class Fit(NamedTuple):
    reading: Reading
    scatter: float | None


def tightest(reading: Reading, rivals: Iterable[Family], trial: PhotoTrial) -> Fit:
    """The reading itself, unless the rows of a rival agree clearly better."""
    own = trial.scatter(reading)
    if own is None or own <= _TIGHT:
        return Fit(reading, own)
    best, least = Fit(reading, own), own
    for rival in (replace(reading, family=family) for family in rivals):
        scatter = trial.scatter(rival)
        if scatter and scatter < _WINS_UNDER * least and trial.of(rival).consistency >= CONFIRMED:
            best, least = Fit(rival, scatter), scatter
            if least <= _TIGHT:
                break
    return best
