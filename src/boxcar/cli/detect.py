"""`boxcar detect`."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from boxcar.batch.detect.inputs import is_url, is_video
from boxcar.batch.detect.outputs import Outputs
from boxcar.batch.detect.record import Record
from boxcar.batch.detect.run import DetectPlan, Run
from boxcar.build.settings import OptionSettings
from boxcar.cli.connection import Target, connection_flags
from boxcar.cli.flags import (
    choice,
    concurrency_flag,
    is_typed,
    json_flag,
    option_flags,
    positive,
    tile_flag,
)
from boxcar.cli.output import file_progress, log, print_table, printable, start_logging
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.cli.tracking_flags import stream_from, tracking_flags
from boxcar.core.attributes import texts_in
from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import UsageError, needs_extra
from boxcar.core.image_files import STDIN, Listing, find_files, listed_paths
from boxcar.core.local_paths import local_path
from boxcar.core.options import folded
from boxcar.vision.payload import is_image

if TYPE_CHECKING:
    from boxcar.batch.detect.camera import Camera

_STDIN_NAME = "<stdin>"


def _path(flag: str, help: str, metavar: str = "FILE") -> Callable[[Any], Any]:
    return click.option(flag, type=local_path, metavar=metavar, help=help)


_SECTIONS: Sections = {
    "Common options": ["--model", "--url", "--confidence", "--classes", "--annotate", "--json"],
    "Options of each request": [*flags_of(OptionSettings), "--tile"],
    "Output files": [
        "--jsonl",
        "--csv",
        "--coco",
        "--output-dir",
        "--dataset",
        "--dataset-format",
        "--crops",
        "--blur",
        "--metrics",
        "--warmup",
        "--resume",
    ],
    "Videos and cameras": [
        "--every",
        "--duration",
        "--track",
        "--zone",
        "--line",
        "--dwell",
        "--streams",
        "--stream",
    ],
    "The connection": [*flags_of(Target), "--concurrency"],
}


@click.command("detect", cls=SectionedCommand, sections=_SECTIONS)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--model",
    "name",
    default=DEFAULT_NAME,
    show_default=True,
    envvar="BOXCAR_NAME",
    metavar="NAME|MODEL",
    help="A served detector's name. Or a file, FOLDER/ or hf:OWNER/REPO, to serve for this run.",
)
@connection_flags
@option_flags
@tile_flag
@tracking_flags
@_path("--jsonl", "Write a line for each image.")
@_path("--csv", "Write a row for each detection.")
@_path("--coco", "Write a COCO dataset.")
@_path("--output-dir", "Write a JSON file for each image.", "DIR")
@_path("--annotate", "Write pictures and videos with their boxes.", "DIR")
@_path("--dataset", "Write the pictures and their labels, to train on.", "DIR")
@click.option(
    "--dataset-format", type=choice("yolo", "coco"), help="The dataset's format.  [default: yolo]"
)
@_path("--crops", "Write each object as a picture, in a folder for its class.", "DIR")
@click.option(
    "--every",
    type=click.IntRange(1),
    metavar="N",
    help="Take each Nth frame of a video. With --dataset or --crops, only those skip frames.",
)
@click.option("--blur", metavar="A,B", help="Hide these classes in every picture that is written.")
@click.option(
    "--duration",
    type=positive,
    metavar="S",
    help="Read a camera for this long.  [default: until Ctrl-C]",
)
@_path("--metrics", "Write counts, speed and latency.")
@click.option("--resume", is_flag=True, help="Continue the run that wrote these outputs.")
@concurrency_flag
@click.option(
    "--warmup",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Leave this many images out of --metrics.",
)
@json_flag
def detect_command(
    files: tuple[str, ...],
    name: str,
    target: Target,
    options: OptionSettings,
    as_json: bool,
    **flags: Any,
) -> int:
    """Find objects in images and videos.

    FILES are files, directories or globs. '-' reads an image, or a list of paths, from stdin.
    A camera's URL can stand in their place.
    A server is started for the run if --model is a file, or if none answers at the default URL.
    """
    start_logging()
    given = options.given()
    is_source = is_typed("name") and target.is_source(name)
    if stream := stream_from(flags):
        typed = set(map(folded, given))
        given |= {key: value for key, value in stream.options.items() if folded(key) not in typed}
        if click.get_current_context().get_parameter_source("name") is ParameterSource.DEFAULT:
            name = stream.model or name
        flags["tile"] = flags["tile"] or stream.tile
    outputs = Outputs(**{key: flags.pop(key) for key in Outputs.__annotations__})
    flags["camera"] = camera = _camera(files, flags.pop("duration"))
    listing, loaded = (Listing([camera.name], []), {}) if camera else _inputs(files, outputs)
    found, left_out = listing.files, len(listing.left_out)
    # A resumed run knows a model by its build, however its path is written.
    served = DEFAULT_NAME if is_source else name
    run = Run(
        DetectPlan(
            found, served, given, outputs, loaded=loaded, left_out=left_out, stream=stream, **flags
        )
    )

    to_files = outputs.journal is not None or outputs.jsonl or outputs.csv
    printer: Callable[[Record], None] = _print_failure if to_files else _print_record
    if as_json:
        printer = _JsonPrinter()
    # Results that scroll past on a terminal show progress themselves.
    is_brief = len(found) < 2 and not any(map(is_video, found))
    hidden = is_brief or (printer is not _print_failure and sys.stdout.isatty())
    with (
        target.client_or_own_server(name, is_source) as client,
        file_progress(len(found), hidden) as progress,
    ):
        if camera:
            _stop_at_a_signal(camera)
        try:
            metrics = run.execute(client, printer, progress)
        finally:
            if isinstance(printer, _JsonPrinter):
                printer.close()
    for file, counts in metrics.get("counts", {}).items():
        _print_counts(file, counts, partial(log.info, "%s") if as_json else click.echo)
    if to_files or left_out or metrics["succeeded"] + metrics["failed"] > 1:
        earlier = f", after {run.resumed} done earlier" if run.resumed else ""
        log.info(
            "%(succeeded)d succeeded and %(failed)d failed%(earlier)s; "
            "%(images_per_second).1f images a second.",
            metrics | {"earlier": earlier},
        )
    if left_out:
        log.info(
            "%d left out, as not named like an image or a video: %s. Name one to have it tried.",
            left_out,
            listing.describe_left_out(),
        )
    return 1 if run.failed else 0


def _camera(arguments: tuple[str, ...], seconds: float | None) -> Camera | None:
    if not any(map(is_url, arguments)):
        if seconds:
            raise UsageError("--duration goes with a camera's URL.")
        return None
    if len(arguments) > 1:
        raise UsageError(
            "A URL must be the only input. For several cameras, use --streams on serve."
        )
    with needs_extra("media"):
        from boxcar.batch.detect.camera import Camera
    return Camera(arguments[0], seconds)


def _stop_at_a_signal(camera: Camera) -> None:
    """Makes Ctrl-C end a camera's run and finish its files. A second one stops it at once."""

    def stop(number: int, _: object) -> None:
        camera.stopping.set()
        signal.signal(number, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def _inputs(arguments: tuple[str, ...], outputs: Outputs) -> tuple[Listing, dict[str, bytes]]:
    named, loaded = [argument for argument in arguments if argument != STDIN], {}
    if STDIN in arguments:
        content = sys.stdin.buffer.read()
        if is_image(content):
            named, loaded = [*named, _STDIN_NAME], {_STDIN_NAME: content}
        else:
            named += listed_paths(content)
            if any(map(is_url, named)):
                raise UsageError(
                    "The list has a URL. Download it first, or pass it as the argument."
                )
    if not named:
        raise UsageError("Standard input is empty. Pipe in an image, or a list of paths.")
    return find_files(named, outputs.folders), loaded


def _title(record: Record) -> str:
    return record.file if record.frame is None else f"{record.file}, frame {record.frame}"


def _print_failure(record: Record) -> None:
    if record.error:
        log.error("%s: %s", _title(record), record.error)


def _print_record(record: Record) -> None:
    if record.error:
        _print_failure(record)
        return
    if record.events is not None:
        _print_events(record.file, record.time or 0, record.events)
        return
    count = len(record.detections)
    objects = f"{count or 'no'} object{'' if count == 1 else 's'}"
    click.echo(f"{printable(_title(record))} ({record.width}x{record.height}): {objects}")
    rows = [
        (_describe_object(found), f"{found['score']:.2f}", *(round(side) for side in found["box"]))
        for found in record.detections
    ]
    if rows:
        print_table([("label", "score", "x1", "y1", "x2", "y2"), *rows], indent="  ")


def _describe_object(found: dict[str, Any]) -> str:
    track = [f"#{found['track_id']}"] if "track_id" in found else []
    inside = [f"in object {found['parent'] + 1}"] if "parent" in found else []
    read = [f"({', '.join(texts)})"] if (texts := texts_in(found)) else []
    return " ".join([found["label"], *track, *inside, *read])


def _print_events(file: str, time: float, events: list[dict[str, Any]]) -> None:
    for event in events:
        verb = f"{event['type']} in" if event["type"] in ("dwelling", "changed") else event["type"]
        words = [
            _describe_object(event),
            verb,
            event.get("zone") or f"{event['line']} {event['direction']}",
        ]
        words += [f"after {event['seconds']:.1f} s"] if "seconds" in event else []
        words += ["(the video ends)"] if event.get("cut") else []
        click.echo(printable(f"{file} at {time:.1f} s: {' '.join(words)}"))


def _print_counts(file: str, counts: dict[str, Any], print_line: Callable[[str], None]) -> None:
    for kind in ("zone", "line"):
        for name, own in counts[f"{kind}s"].items():
            figures = ", ".join(f"{n} {what}" for what, n in own.items() if what != "occupancy")
            print_line(printable(f"{file}, {kind} {name}: {figures}"))


class _JsonPrinter:
    """Prints one JSON list, an entry at a time."""

    def __init__(self) -> None:
        self._opening = "["

    def __call__(self, record: Record) -> None:
        _print_failure(record)
        click.echo(f"{self._opening}\n{json.dumps(record.to_dict())}", nl=False)
        self._opening = ","

    def close(self) -> None:
        click.echo("[]" if self._opening == "[" else "\n]")
