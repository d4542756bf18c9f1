"""`boxcar eval`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from boxcar.build.settings import OptionSettings
from boxcar.cli.connection import Target, connection_flags
from boxcar.cli.flags import concurrency_flag, json_flag, option_flags, plot_flag, tile_flag
from boxcar.cli.output import file_progress, log, print_json, print_table, start_logging
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.core.class_names import listed
from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import UsageError, needs_extra
from boxcar.core.options import as_parameters, labels_in_effect
from boxcar.vision.tasks.oriented import Oriented
from boxcar.vision.tasks.registry import TASKS

if TYPE_CHECKING:
    from boxcar.batch.evaluate.run import Evaluation

_existing = click.Path(exists=True, path_type=Path)
_MAX_NAMES_SHOWN = 10

_SECTIONS: Sections = {
    "Common options": [
        "--annotations",
        "--images",
        "--labels",
        "--model",
        "--url",
        "--plot",
        "--json",
    ],
    "Options of each request": [*flags_of(OptionSettings), "--tile"],
    "The connection": [*flags_of(Target), "--concurrency"],
}


@click.command("eval", cls=SectionedCommand, sections=_SECTIONS)
@click.option(
    "--annotations",
    required=True,
    type=_existing,
    metavar="FILE",
    help="COCO JSON, or YOLO labels: their folder or the dataset's YAML.",
)
@click.option("--images", required=True, type=_existing, metavar="DIR", help="The images.")
@click.option("--labels", type=_existing, metavar="FILE", help="Class names for YOLO labels.")
@click.option(
    "--model",
    "names",
    multiple=True,
    default=[DEFAULT_NAME],
    metavar="NAME|MODEL",
    help="A served detector, or a model to serve for this run. Give two to compare them.",
)
@connection_flags
@option_flags
@tile_flag
@concurrency_flag
@plot_flag
@json_flag
def eval_command(
    annotations: Path,
    images: Path,
    labels: Path | None,
    names: tuple[str, ...],
    tile: int | None,
    concurrency: int,
    plot: Path | None,
    as_json: bool,
    target: Target,
    options: OptionSettings,
) -> None:
    """Measure a detector's COCO AP."""
    start_logging()
    if len(names) > 2:
        raise UsageError("Give --model once, or twice to compare.")
    with needs_extra("eval"):
        from boxcar.batch.evaluate import run
    evaluations, asked = [], [(name, target.is_source(name)) for name in names]
    with ExitStack() as stack:
        clients = [stack.enter_context(target.client_or_own_server(*each)) for each in asked]
        known = labels_in_effect(clients[0]._describe().labels, as_parameters(options.given()))
        dataset = run.read_dataset(annotations, images, labels, known)
        report_progress = stack.enter_context(
            file_progress(len(dataset.samples) * len(names), False)
        )
        done = count(1)

        def advance() -> None:
            report_progress(next(done), None)

        for client, name in zip(clients, names, strict=True):
            evaluations.append(
                run.evaluate(client, name, dataset, options.given(), tile, concurrency, advance)
            )

    if len({each.metric for each in evaluations}) > 1:
        log.warning("The two are measured differently, so compare their box AP.")
    for evaluation in evaluations:
        _report_unmatched(evaluation)
        _report_what_was_scored(evaluation)
    if as_json:
        setting = {
            "images": len(dataset.samples),
            "options": run.options_for(dataset, options.given()),
            "tile": tile,
        }
        models = [evaluation.to_dict() for evaluation in evaluations]
        print_json({"format_version": run.FORMAT_VERSION, **setting, "models": models})
    else:
        _print_tables(evaluations, len(dataset.samples))
    if plot:
        from boxcar.batch.evaluate.plot import plot as draw

        draw(evaluations, plot)


def _report_unmatched(evaluation: Evaluation) -> None:
    unmatched = {
        f"Annotated classes that {evaluation.model} lacks": evaluation.only_in_annotations,
        f"Classes of {evaluation.model} that the annotations lack": evaluation.only_in_model,
    }
    for which, names in unmatched.items():
        if names:
            log.warning("%s are left out: %s.", which, listed(names, _MAX_NAMES_SHOWN))


def _report_what_was_scored(evaluation: Evaluation) -> None:
    metric, scored = evaluation.metric, evaluation.scores.max_scored
    usual = next(task for task in TASKS.values() if task.metric == metric).coco_max_detections
    if scored != usual:
        log.info(
            "An image has more than COCO's %d objects of one class, so up to %d are scored.",
            usual,
            scored,
        )
    if count := evaluation.only_boxes:
        treatment = "takes them as upright" if metric == Oriented.metric else "leaves them out"
        log.info(
            "%d objects are annotated with only a box. The %s AP %s.", count, metric, treatment
        )


def _print_tables(evaluations: Sequence[Evaluation], images: int) -> None:
    header = [evaluation.model for evaluation in evaluations] + ["change"] * (len(evaluations) - 1)
    scores = [evaluation.scores for evaluation in evaluations]
    classes = sorted({name for each in scores for name in each.by_class})
    by_class = [
        _row(name, [s.by_class.get(name, {}).get("AP") for s in scores]) for name in classes
    ]
    print_table([("AP by class", *header), *by_class])
    click.echo()
    overall = [_row(name, [s.overall[name] for s in scores]) for name in scores[0].overall]
    if any(each.metric != "box" for each in evaluations):
        blanks = [""] * (len(header) - len(scores))
        overall.insert(0, ("measured by", *(each.metric for each in evaluations), *blanks))
        overall.append(_row("box AP", [each.box_AP for each in evaluations]))
    print_table([(f"{images} images", *header), *overall])


def _row(name: str, figures: list[float | None]) -> tuple[str, ...]:
    cells = ["-" if figure is None else f"{figure:.2f}" for figure in figures]
    if len(figures) == 2:
        first, second = figures
        cells.append("-" if first is None or second is None else f"{second - first:+.2f}")
    return (name, *cells)
