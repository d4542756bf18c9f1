"""`boxcar history`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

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
        settings = " ".join(f"{flag(key)} {value}" for key, value in version["settings"].items())
        lines += [("from", version["source"]), ("sha256", version["source_sha256"])]
        lines += [("settings", settings or "the defaults"), ("results", ", ".join(results))]
    lines += [("compared", _compared(each)) for each in version["comparisons"]]
    for spell in version["live"]:
        times = [f"{word} {spell[word]}" for word in ("from", "until") if spell[word]]
        how = f", by {spell['how']}" if spell["how"] else ""
        lines.append(("live", (" ".join(times) or "at a time not recorded") + how))
    return lines


def _compared(comparison: _Described) -> str:
    parts = [f"{comparison['at']} with version {comparison['live']}"]
    for key, unit in (("AP", "AP"), ("latency_ms", "ms")):
        if pair := comparison[key]:
            parts.append(f"{pair['live']:g} to {pair['staged']:g} {unit}")
    if comparison["agreement"] is not None:
        parts.append(f"agreement {comparison['agreement']:.3f}")
    refusals = " ".join(comparison["refusals"])
    return f"{', '.join(parts)}. {f'Refused: {refusals}' if refusals else 'Passed.'}"
