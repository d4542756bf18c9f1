"""`boxcar bench`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from boxcar.build.api import BuildRequest, is_pipeline
from boxcar.build.settings import BuildSettings, OptionSettings, ReadingSettings
from boxcar.cli.flags import (
    READING_SECTIONS,
    Command,
    json_flag,
    output_folder,
    positive,
    settings_flags,
)
from boxcar.cli.output import log, print_json, print_table, printable, start_logging
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.client.sync import Client
from boxcar.core.errors import UsageError, flag, needs_extra
from boxcar.core.options import OPTION_NAMES
from boxcar.measure.bench import tables
from boxcar.measure.bench.cooling import COOLING_SECONDS
from boxcar.measure.bench.matrix import AXES, LABELS, SERVER_AXES, Matrix
from boxcar.measure.bench.run import JSON_FILE, Benchmark, BenchPlan
from boxcar.measure.bench.traffic import read_images
from boxcar.measure.probe.run import endpoints_of


def _number(
    name: str, default: float, metavar: str, help: str, kind: Any = positive
) -> Callable[[Command], Command]:
    return click.option(
        name, type=kind, default=default, show_default=True, metavar=metavar, help=help
    )


def _axis(axis: str, help: str, usual: str) -> Callable[[Command], Command]:
    return click.option(flag(axis), metavar="A,B", help=f"{help}  [default: {usual}]")


_SECTIONS: Sections = {
    "Common options": ["--images", "--seconds", "--rounds", "--max-p95-ms", "--output", "--json"],
    "The settings to compare": [
        "--backend",
        "--precision",
        "--batching",
        "--max-batch",
        "--instances",
        "--protocol",
        "--concurrency",
        "--calibration",
    ],
    "The server": ["--url", "--grpc-url", "--name", "--gpu", "--cool-timeout"],
    **READING_SECTIONS,
    "Options of each request": flags_of(OptionSettings),
}


@click.command("bench", cls=SectionedCommand, sections=_SECTIONS)
@click.argument("model", required=False)
@click.option(
    "--images",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="The images to send.",
)
@_axis("backend", f"What runs the graph: {', '.join(LABELS)}.", "all")
@_axis("precision", "The number formats.", "auto; with --calibration, int8 too")
@_axis("batching", "Whether the detector batches.", "on,off")
@_axis("max_batch", "The largest batches, with batching on.", "auto")
@_axis("instances", "The numbers of copies of the detector.", "auto")
@_axis("protocol", "How the clients call.", "http,grpc")
@_axis("concurrency", "The numbers of clients.", "1, then 2 and 8 for each core")
@click.option("--url", metavar="URL", help="Measure this running server, as it is.")
@click.option(
    "--grpc-url", metavar="URL", help="Its gRPC port.  [default: port 8001, beside HTTP on 8000]"
)
@_number("--seconds", 3, "S", "Roughly how long each cell takes.")
@_number("--rounds", 1, "N", "Times to go through the matrix.", click.IntRange(1))
@click.option(
    "--max-p95-ms", type=positive, metavar="MS", help="The best cell's p95 must be within this."
)
@click.option(
    "--output",
    type=output_folder,
    metavar="DIR",
    help="Write the report and its plot here.  [default: bench-DATE-TIME]",
)
@click.option(
    "--gpu", type=int, metavar="N", help="The GPU to use.  [default: that with most free memory]"
)
@_number(
    "--cool-timeout", COOLING_SECONDS, "S", "Between cells, let a GPU cool for up to this long."
)
@settings_flags(
    BuildSettings,
    "settings",
    # Its own --output is the report's folder. A model's YAML file can have that key.
    only={"name", "calibration", *ReadingSettings.model_fields, *OptionSettings.model_fields}
    - {"output"},
)
@json_flag
def bench_command(settings: BuildSettings, as_json: bool, **flags: Any) -> int:
    """Measure a detector across server settings, and name the best.

    Every combination of the listed values is a cell, and each server setting gets a fresh, warmed
    server. 'auto' leaves a value to the build.
    """
    start_logging()
    plan = _plan(settings, flags)
    try:
        report = Benchmark(plan).run()
    finally:
        if (plan.output / JSON_FILE).exists():
            log.info("The report is in %s.", plan.output)
    best = report.best()
    if as_json:
        print_json(report.to_dict())
    else:
        if report.measured:
            print_table(tables.speed_table(report), tables.TEXT_COLUMNS)
        for line in ("", *tables.remarks(report), "", *report.conclusion()):
            click.echo(printable(line))
        if best and (command := report.serve_line(best)):
            click.echo(printable(command))
    return 0 if best else 1


def _plan(settings: BuildSettings, flags: dict[str, Any]) -> BenchPlan:
    take = flags.pop
    axes = {axis: take(axis) for axis in AXES}
    model, url, grpc_url, images = take("model"), take("url"), take("grpc_url"), take("images")
    output = take("output") or Path(time.strftime("bench-%Y%m%d-%H%M%S"))
    if (output / JSON_FILE).exists():
        raise UsageError(f"{output} holds a report already. Pass another --output.")
    limits = {key: take(key) for key in ("seconds", "rounds", "max_p95_ms", "cool_timeout")}
    fixed, name = settings.given(), BuildRequest.of(model, settings).settings.name
    if (gpu := take("gpu")) is not None:
        fixed["gpu"] = gpu
    matrix = Matrix.of(axes, with_int8="calibration" in fixed)
    if url:
        own = [axis for axis in SERVER_AXES if axes[axis]]
        own += [key for key in fixed if key not in (*OPTION_NAMES, "name")]
        if model or own:
            named = "MODEL" if model else flag(own[0])
            raise UsageError(f"--url measures a server as it is. Leave out {named}, or --url.")
        with Client(url, name, retry_for=0) as client:
            client._describe()
    elif grpc_url:
        raise UsageError("--grpc-url goes with --url.")
    elif not is_pipeline(model):
        _check_model(model, settings)
    return BenchPlan(
        model=model,
        running=endpoints_of(url, grpc_url) if url else None,
        name=name,
        fixed=fixed,
        matrix=matrix,
        images=read_images(images),
        output=output,
        **limits,
    )


def _check_model(model: str | None, settings: BuildSettings) -> None:
    """Finds the model now, so that a wrong path is one error and not one for each server."""
    with needs_extra("server"):
        from boxcar.build.sources import resolve_model
    resolve_model(model, settings.exporter_python)
