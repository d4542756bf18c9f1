"""`boxcar inspect`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from boxcar.build.api import BuildRequest
from boxcar.build.settings import BuildSettings
from boxcar.cli.flags import READING_SECTIONS, json_flag, model_argument, output_path, reading_flags
from boxcar.cli.output import print_json, print_table, start_logging
from boxcar.cli.sections import SectionedCommand, Sections
from boxcar.core.errors import UsageError, needs_extra
from boxcar.core.phrases import Phrases
from boxcar.core.second_stage import Gives
from boxcar.core.whole_image import ATTRIBUTE_KEYS

if TYPE_CHECKING:
    from boxcar.build.inspection import Inspection
    from boxcar.build.pipelines.inspection import StageInspection

_SHOWN_LABELS = 5
_SECTIONS: Sections = {
    "Common options": ["--draw", "--write-contract", "--json"],
    **READING_SECTIONS,
}


def _picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp"):
        raise ValueError("name a .jpg, .png or .webp file.")
    return output_path(text)


@click.command("inspect", cls=SectionedCommand, sections=_SECTIONS)
@model_argument
@reading_flags
@click.option("--draw", type=_picture_path, metavar="FILE", help="Draw the first sample's boxes.")
@click.option("--write-contract", type=output_path, metavar="FILE", help="Draft a contract.")
@json_flag
def inspect_command(
    model: str | None,
    draw: Path | None,
    write_contract: Path | None,
    as_json: bool,
    settings: BuildSettings,
) -> None:
    """Say what boxcar takes a model or a pipeline to be, and why."""
    start_logging()
    with needs_extra("build"):
        from boxcar.build.inspection import inspect_model, write_draft
        from boxcar.build.pipelines.inspection import inspect_pipeline
    if write_contract:
        if draw or settings.family or settings.contract:
            raise UsageError("--write-contract goes without --draw, --family and --contract.")
        write_draft(model, settings, write_contract)
        if as_json:
            print_json({"contract": str(write_contract)})
        else:
            click.echo(f"Wrote a draft to {write_contract}. Check it, and pass it as --contract.")
        return
    request = BuildRequest.of(model, settings)
    if request.pipeline:
        found, stages = inspect_pipeline(request.pipeline, request.settings, draw)
    else:
        found, stages = inspect_model(model, settings, draw), []
    if as_json:
        print_json(asdict(found) | ({"then": list(map(asdict, stages))} if stages else {}))
        return
    if key := ATTRIBUTE_KEYS.get(found.task):
        answer = [f"{found.task} the whole image", f"its one row has the attribute `{key}`"]
        _print_model(found, {"served to": answer}, "vector" if found.heads[key].length else "text")
    else:
        _print_model(found, {})
    for each in stages:
        click.echo()
        _print_model(each.model, _stage_sections(each), each.stage.gives)


def _stage_sections(inspected: StageInspection) -> dict[str, list[str]]:
    stage = inspected.stage
    then = [f"{stage.key}: {stage.task}"]
    if stage.shares:
        then.append(f"a further head of {stage.shares}'s model, which runs once for both")
    if stage.threshold is not None:
        then.append(f"it gives every class that scores {stage.threshold:g} or more")
    classes = ", ".join(inspected.looks_at) or "every object"
    objects = [f"{classes} from {stage.parent or 'the first model'}"]
    if stage.min_size:
        objects.append(f"only objects of {stage.min_size:g} pixels or more")
    crop = f"its {stage.crop}, with a margin of {stage.margin:g}, up to {stage.max_crops} a request"
    return {"then": then, "for": objects, "crop": [crop]}


def _classes_text(found: Inspection) -> str:
    names = ", ".join(found.labels[:_SHOWN_LABELS])
    if len(found.labels) > _SHOWN_LABELS:
        names += ", ..."
    if isinstance(found.labels, Phrases):
        default = f"by default: {names}" if names else "--classes sets a default"
        return f"the phrases of each request; {default}"
    named = f"from {found.labels_from}: {names}" if names else "unnamed; pass --labels"
    return f"{found.classes or 'an unknown number'}, {named}"


def _print_model(found: Inspection, stage: dict[str, list[str]], gives: Gives = "objects") -> None:
    """Prints a table of titled sections. Those of its `stage` come first, if it is one."""
    is_detector = gives == "objects"
    sections = stage | {
        "file": [found.file],
        "family": [found.family] if is_detector else [],
        "task": [found.task] if is_detector else [],
        "because": found.evidence,
        "input": [found.input, f"{found.resize} to {found.width}x{found.height}"],
        "assumed": [f"the {what}, {value}" for what, value in found.assumed.items() if stage],
        "classes": [] if gives == "vector" else [_classes_text(found)],
        "once built": found.changes,
        "TensorRT": [f"stopped by {each}" for each in found.tensorrt_obstacles]
        or ["every operator is supported"],
    }
    rows = [
        ("" if index else title, line)
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    ]
    print_table(rows, text_columns=2)
    if found.recipes:
        click.echo()
        tried = [
            (each["input"], each["resize"], "chosen" if each["chosen"] else "", f"{each['ap']:.1f}")
            for each in found.recipes
        ]
        print_table([("input", "resize", "", "AP"), *tried], text_columns=3)
