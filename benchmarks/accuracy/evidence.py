"""How well the check on photos separates a right pixel scale from a wrong one.

Each model is tried on the built-in photos and on sets of three of PHOTOS, with its own recipe and
with the other scale. The table gives the consistency, in percent. It also gives the scatter, and
the least that any other anchors, origin or units have, as a multiple of that.
"""

from pathlib import Path

import click
import numpy as np

from benchmarks.fixtures.harness import jpegs_in, spread
from boxcar.families.analysis import analyse
from boxcar.families.family import NORMALISATIONS
from boxcar.families.layouts.family import LaidOut
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos
from boxcar.families.photos.trial import CONFIRMED, PhotoTrial
from boxcar.families.reading import Reading
from boxcar.graph.model_file import load_model
from boxcar.vision.images import as_rgb

_existing = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("photos", type=_existing)
@click.argument("models", nargs=-1, type=_existing)
@click.option("--sets", default=20, show_default=True)
def main(photos: Path, models: tuple[Path, ...], sets: int) -> None:
    own = [as_rgb(jpeg) for jpeg in jpegs_in(photos)[: 3 * sets]]
    photo_sets = [built_in_photos(), *(own[start : start + 3] for start in range(0, len(own), 3))]
    for path in models:
        analysis = analyse(path, load_model(path), Overrides())
        family, recipe = analysis.family, analysis.recipe
        others = [each for each in NORMALISATIONS if each.is_scaled != recipe.is_scaled]
        right, wrong, scatters, ratios = [], [], [], []
        forms = (
            [*family.variants(), *family.with_other_scales()] if isinstance(family, LaidOut) else []
        )
        for photo_set in photo_sets:
            trial = PhotoTrial(analysis.session, analysis.inputs, photo_set)
            right.append(100 * trial.of(Reading(family, recipe)).consistency)
            rivals = (Reading(family, recipe.normalised_as(each)) for each in others)
            wrong.append(100 * max(trial.of(rival).consistency for rival in rivals))
            if right[-1] >= 100 * CONFIRMED and (scatter := trial.scatter(Reading(family, recipe))):
                scatters.append(100 * scatter)
                readings = (Reading(each, recipe) for each in forms)
                holding = (each for each in readings if trial.of(each).consistency >= CONFIRMED)
                ratios += sorted((trial.scatter(each) or 1) / scatter for each in holding)[:1]
        confirmed = (int(np.sum(np.array(each) >= 100 * CONFIRMED)) for each in (right, wrong))
        click.echo(
            f"{path.stem}: built-in {right[0]:.0f} against {wrong[0]:.0f}; right "
            f"{spread(right, 0)}, wrong {spread(wrong, 0)}; confirmed in "
            f"{' and '.join(map(str, confirmed))} of {len(photo_sets)} sets; scatter "
            f"{spread(scatters, 1) if scatters else 'none'}, "
            f"others {spread(ratios, 2) if ratios else 'none'}"
        )


if __name__ == "__main__":
    main()
