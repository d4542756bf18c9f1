"""Counts and events as tables for a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastapi import Response

from boxcar.core.spreadsheet import as_text
from boxcar.streams.event_store.rows import is_embedding

_COUNT_COLUMNS = ("start", "zone", "line", "type", "direction", "count")
_EVENT_COLUMNS = (
    *("captured_at", "stream", "zone", "line", "type", "direction", "label", "track_id"),
    *("seconds", "cut", "position", "snapshot", "id"),
)


def counts_as_csv(rows: Sequence[Mapping[str, Any]]) -> Response:
    return _reply("counts", _COUNT_COLUMNS, rows, {})


def events_as_csv(events: Sequence[Mapping[str, Any]], headers: Mapping[str, str]) -> Response:
    """Returns a CSV with columns for each attribute and its score. Embeddings are left out."""
    own = [dict(_attribute_cells(event)) for event in events]
    columns = [*_EVENT_COLUMNS, *sorted({column for cells in own for column in cells})]
    rows = ({**event, **cells} for event, cells in zip(events, own, strict=True))
    return _reply("events", columns, rows, headers)


def _attribute_cells(event: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    for key, each in event.get("attributes", {}).items():
        column = f"attributes.{key}" if key in _EVENT_COLUMNS else key
        if "score" in each:
            yield from ((column, each["value"]), (f"{column}.score", each["score"]))
        elif "value" in each and not is_embedding(each):
            yield column, each["value"][0] if len(each["value"]) == 1 else json.dumps(each["value"])


def _reply(
    name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], headers: Mapping[str, str]
) -> Response:
    text = io.StringIO()
    writer = csv.writer(text)
    for cells in (columns, *(map(row.get, columns) for row in rows)):
        writer.writerow([as_text(each) if isinstance(each, str) else each for each in cells])
    attachment = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), headers={**headers, **attachment}, media_type="text/csv")
