"""How far photos separate the right reading of a trained model from the wrong ones.

The right reading is the one that a build takes with no flags, so pass only models whose boxes are
known to be right. The wrong ones have the other pixel scale, another layout or family, or larger
or smaller anchors. One that shows a fault on every built-in photo is left out.

The sets of photos are the built-in ones, each photo alone, each photo eight times over as from a
fixed camera, and random sets of three and of eight. Pictures of textures, cells and text are mixed
in, which suit no model. `families/photos/margins.py` explains the thresholds.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import click
import numpy as np

from boxcar.build.samples import Samples, spread_over
from boxcar.core.arrays import Array
from boxcar.core.image_files import find_images
from boxcar.families.analysis import Analysis, analyse
from boxcar.families.contracted import Contracted
from boxcar.families.family import NORMALISATIONS
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.layouts.guesses import near_misses
from boxcar.families.overrides import Overrides
from boxcar.families.photos import margins
from boxcar.families.photos.scatter import Spread, typical
from boxcar.families.photos.trial import PhotoResult, PhotoTrial, combined
from boxcar.families.reading import Reading
from boxcar.families.registry import FAMILIES
from boxcar.graph.model_file import load_model

_SKIMAGE = Path(str(files("skimage"))) / "data"
_BUILT_IN = ("astronaut.png", "chelsea.png", "coffee.png")
_UNSUITED = (
    *("brick.png", "grass.png", "gravel.png", "text.png"),
    *("moon.png", "ihc.png", "retina.jpg", "coins.png"),
)
_RANDOM_SETS = 40
_COLUMNS = {
    "built-in": "the right reading's and the wrong scale's consistency on the built-in photos",
    "of eight": "the right reading's median on the random sets of eight that confirm it",
    "scale": "the most that the wrong pixel scale reaches on any set",
    "rival": "the most that a wrong scale or published layout reaches where the right one fails",
    "scatter": "the right reading's median and largest scatter",
    "least": "the least scatter of another published layout that is confirmed",
    "variant": "the same as a multiple of the right one's, on the built-in photos and on any set",
    "other": "the least such multiple for scaled anchors, other families and mistaken contracts",
    "taken": "the sets on which a wrong reading's consistency would overrule the right one",
    "refused": "the sets on which it would get the right one refused",
}


@dataclass
class Measured:
    """One reading's results, photo by photo."""

    kind: str
    results: list[PhotoResult] = field(default_factory=list)
    spreads: list[list[Spread]] = field(default_factory=list)

    def consistencies(self, sets: Sequence[Sequence[int]]) -> Array:
        return np.array([combined(self.results[i] for i in each).consistency for each in sets])

    def scatters(self, sets: Sequence[Sequence[int]]) -> Array:
        """NaN for a set that does not confirm the reading, or in which it finds nothing."""
        found = [typical([spread for i in each for spread in self.spreads[i]]) for each in sets]
        is_confirmed = self.consistencies(sets) >= margins.CONFIRMED
        return np.where(is_confirmed, np.array(found, float), np.nan)


def readings_of(analysis: Analysis) -> Iterator[tuple[str, Reading]]:
    """Yields the right reading and then the wrong ones, each with its kind."""
    family, recipe, export = analysis.family, analysis.recipe, analysis.family.export
    yield "right", Reading(family, recipe)
    usual = family.recipe()
    recipes = [usual, *family.other_recipes(), *map(usual.normalised_as, NORMALISATIONS)]
    for other in dict.fromkeys(map(analysis.inputs.suited, recipes)):
        if other.is_scaled != recipe.is_scaled:
            yield "scale", Reading(family, other)
    for variant in family.variants():
        yield "variant", Reading(variant, recipe)
    others = [kind(export) for name, kind in FAMILIES.items() if name != family.name]
    others = [each for each in others if each.fits() and not each.lacks()]
    if isinstance(family, InferredFamily):
        others += family.with_other_scales()
        mistakes = set(near_misses(family.layout)) - set(family.layouts())
        others += [Contracted(export, layout) for layout in mistakes]
    for each in others:
        yield "other", Reading(each, recipe)


def measure(model: Path, photos: Sequence[Path]) -> list[Measured]:
    analysis = analyse(model, load_model(model), Overrides())
    measured = {reading: Measured(kind) for kind, reading in readings_of(analysis)}
    for number, pixels in enumerate(Samples(tuple(photos)).photos.values(), 1):
        trial = PhotoTrial(analysis.session, analysis.inputs, [pixels])
        for reading, each in measured.items():
            result = trial.result_on(reading, 0)
            has_scatter = isinstance(analysis.family, InferredFamily) and each.kind != "scale"
            each.results.append(result)
            each.spreads.append(
                trial.spreads_in(reading, 0) if has_scatter and result.weight else []
            )
        if number == len(_BUILT_IN):
            measured = {
                reading: each
                for reading, each in measured.items()
                if not all(result.fault for result in each.results)
            }
    return list(measured.values())


def sets_of(count: int) -> list[list[int]]:
    """Sets of photos by their indexes. The built-in set is first, and the sets of eight last."""
    random, built_in = np.random.default_rng(0), list(range(len(_BUILT_IN)))
    repeated = [[index] * times for times in (1, 8) for index in range(count)]
    own = range(len(built_in), count)
    sizes = [3] * _RANDOM_SETS + [8] * _RANDOM_SETS
    return [built_in, *repeated, *(random.choice(own, n, replace=False).tolist() for n in sizes)]


def row_of(measured: list[Measured]) -> list[str]:
    right, *wrong = measured
    sets = sets_of(len(right.results))
    own, own_scatter = right.consistencies(sets), right.scatters(sets)
    of_eight = own[-_RANDOM_SETS:]
    # The first row stands for no rival, so that a model with none still has a maximum.
    scores = np.array([np.zeros(len(sets)), *(each.consistencies(sets) for each in wrong)])
    scatters = np.array([own_scatter * np.nan, *(each.scatters(sets) for each in wrong)])
    kinds = np.array(["none", *(each.kind for each in wrong)])
    rivals = scores[kinds != "other"]
    variants = scatters[kinds == "variant"] / own_scatter
    taken = sum(map(margins.is_decisive, rivals.max(axis=0), own))
    contested = sum(map(margins.is_contested, own, rivals.max(axis=0)))
    return [
        f"{own[0]:.2f}/{_text(np.max, scores[kinds == 'scale', 0])}",
        _text(np.median, of_eight[of_eight >= margins.CONFIRMED]),
        _text(np.max, scores[kinds == "scale"]),
        _text(np.max, rivals[:, own < margins.CONFIRMED]),
        "/".join(_text(statistic, own_scatter, 3) for statistic in (np.median, np.max)),
        _text(np.min, scatters[kinds == "variant"], 3),
        f"{_text(np.min, variants[:, 0])}/{_text(np.min, variants)}",
        _text(np.min, scatters[kinds == "other"] / own_scatter),
        f"{taken}/{len(sets)}",
        f"{contested - taken}/{len(sets)}",
    ]


def _text(statistic: Callable[[Array], float], values: Array, digits: int = 2) -> str:
    values = values[np.isfinite(values)]
    return f"{statistic(values):.{digits}f}" if values.size else "-"


def _line(name: str, cells: Sequence[str]) -> str:
    return f"{name:26}" + "".join(f"{cell:>12}" for cell in cells)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--photos",
    "folders",
    type=(click.Path(exists=True, path_type=Path), int),
    multiple=True,
    metavar="DIR N",
    help="Use N of the photos in DIR. It may be given several times.",
)
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep each model's results here, to try other thresholds. Empty it if other code changes.",
)
def main(models: Sequence[Path], folders: Sequence[tuple[Path, int]], cache: Path | None) -> None:
    own = [path for folder, count in folders for path in spread_over(find_images(folder), count)]
    photos = [*(_SKIMAGE / name for name in _BUILT_IN), *own, *(_SKIMAGE / n for n in _UNSUITED)]
    click.echo(_line("model", list(_COLUMNS)))
    for model in models:
        kept = cache and cache / f"{model.stem}-{len(photos)}.pickle"
        if kept and kept.exists():
            measured = [Measured(**fields) for fields in pickle.loads(kept.read_bytes())]
        else:
            measured = measure(model, photos)
            if kept:
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_bytes(pickle.dumps([vars(each) for each in measured]))
        click.echo(_line(model.stem, row_of(measured)))
    click.echo()
    for name, meaning in _COLUMNS.items():
        click.echo(f"{name}: {meaning}.")


if __name__ == "__main__":
    main()
