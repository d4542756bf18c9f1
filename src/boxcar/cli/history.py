"""`boxcar history`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from boxcar.build.api import is_pipeline
from boxcar.cli.flags import json_flag
from boxcar.cli.output import print_json, printable
from boxcar.cli.repository import opened, repository_flag
from boxcar.core.errors import ModelError, flag

_Described = dict[str, Any]


@click.command("history")
@click.argument("name", required=False)
@repository_flag
@json_flag
def history_command(name: str | None, repository: str, as_json: bool) -> None:
    """List a detector's versions, or every detector's."""
    store = opened(repository)
    names = [name] if name else list(store.detectors())
    if not names:
        raise ModelError(f"{store.root} holds no built detector. Check --repository.")
    detectors = {}
    for each in names:
        live, history, kept = store.require(each), store.history(each), store.versions(each)
        states = dict.fromkeys(kept, "kept") | {history.staged or 0: "staged", live: "live"}
        detectors[each] = [
            asdict(entry) | {"state": states.get(version, "pruned")}
            for version, entry in sorted(history.entries.items(), reverse=True)
        ]
    if as_json:
        print_json({"repository": str(store.root), "detectors": detectors})
        return
    for each, versions in detectors.items():
        for version in versions:
            click.echo(f"{each}, version {version['version']}: {version['state']}")
            for title, text in _lines(version):
                click.echo(printable(f"  {title:<9} {text}"))


def _lines(version: _Described) -> list[tuple[str, str]]:
    lines = [("built", version["built_at"] or "before this history was kept")]
    if version["source"]:
        results = (
            f"{key} {value}" for key, value in version["results"].items() if value is not None
        )
        lines += [("from", version["source"]), ("sha256", version["source_sha256"])]
        lines += [("settings", _settings(version)), ("results", ", ".join(results))]
    lines += [("compared", _compared(each)) for each in version["comparisons"]]
    for period in version["live"]:
        times = [f"{word} {period[word]}" for word in ("from", "until") if period[word]]
        how = f", by {period['how']}" if period["how"] else ""
        lines.append(("live", (" ".join(times) or "at a time not recorded") + how))
    return lines


def _settings(version: _Described) -> str:
    flags = " ".join(f"{flag(key)} {value}" for key, value in version["settings"].items())
    if is_pipeline(version["source"]):  # its own keys are not recorded
        return f"those of its file, and {flags}" if flags else "those of its file"
    return flags or "the defaults"


def _compared(comparison: _Described) -> str:
    parts = [f"{comparison['at']} with version {comparison['live']}"]
    for key, unit in (("AP", "AP"), ("latency_ms", "ms")):
        if pair := comparison[key]:
            parts.append(f"{pair['live']:g} to {pair['staged']:g} {unit}")
    if comparison["agreement"] is not None:
        parts.append(f"agreement {comparison['agreement']:.3f}")
    refusals = " ".join(comparison["refusals"])
    verdict = f"Refused: {refusals}" if refusals else "Passed."
    return f"{', '.join(parts)}. {verdict}"
