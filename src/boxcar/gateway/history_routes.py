"""The routes that look up a stream's stored events and counts."""

import asyncio
import csv
import io
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from boxcar.core.errors import RequestError, quoted
from boxcar.core.spreadsheet import as_text
from boxcar.gateway.parameters import moment, time_zone
from boxcar.gateway.replies import json_reply
from boxcar.gateway.stream_routes import no_such_stream
from boxcar.streams.event_store.queries import Cursor, counts_between, newest_events, stored_series
from boxcar.streams.event_store.times import Period, milliseconds_of, period_starts
from boxcar.streams.manager import Streams
from boxcar.streams.stages.counts import ZONE_EVENTS, Series

_MAX_EVENTS, _MAX_PERIODS, _MAX_ROWS = 1000, 10_000, 100_000
_USUAL_SPAN = {"hour": timedelta(hours=23), "day": timedelta(days=29)}  # before the last period
_COLUMNS = ("start", "zone", "line", "type", "direction", "count")
_END = 2**62

Since = Annotated[str | None, Query(description="From this date or time on, in ISO 8601.")]
Until = Annotated[str | None, Query(description="Up to this date or time, which is left out.")]
TimeZone = Annotated[str, Query(description="The time zone of dates, and of times with no offset.")]
Names = Annotated[tuple[str, ...], Query(description="Only this one. Repeat it for more.")]
Types = Annotated[tuple[Literal["entered", "left", "dwelling", "changed", "crossed"], ...], Query()]


def history_routes(streams: Streams) -> APIRouter:
    router, publisher = APIRouter(), streams.outputs.publisher
    database = publisher.store.database

    async def series_of(stream: str) -> tuple[dict[Series, list[int]], list[Series]]:
        """A stream's series with their ids, and those of its present zones and lines."""
        if not await streams.has_history(stream):
            raise no_such_stream(streams, stream)
        await publisher.saved()
        stored = await database.run(partial(stored_series, stream))
        runner = streams.runners.get(stream)
        present = _present(runner.reporter.pipeline.counts()) if runner else []
        return {each: [] for each in present} | stored, present

    @router.get("/streams/{id}/events")
    async def events(
        request: Request,
        id: str,
        since: Since = None,
        until: Until = None,
        tz: TimeZone = "UTC",
        zone: Names = (),
        line: Names = (),
        type: Types = (),
        limit: Annotated[int, Query(ge=1, le=_MAX_EVENTS)] = 50,
        cursor: Annotated[
            str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$", description="From `Link`.")
        ] = None,
    ) -> Response:
        """The events of its zones and lines, the newest first. `Link` names the next page."""
        start, end = _span(since, until, time_zone(tz))
        wanted = _chosen((await series_of(id))[0], zone, line, type)
        before = Cursor(milliseconds_of(end) if end else _END, 0)
        before = min(before, Cursor(*map(int, cursor.split("-")))) if cursor else before
        first = milliseconds_of(start) if start else 0
        found = await database.run(partial(newest_events, wanted, first, before, limit + 1))
        page, headers = [event for _, event in found[:limit]], {}
        if len(found) > limit:
            following = request.url.include_query_params(cursor="{}-{}".format(*found[-2][0]))
            headers["Link"] = f'<?{following.query}>; rel="next"'
        await asyncio.to_thread(forget_deleted_snapshots, page)
        return json_reply(page, headers=headers)

    def forget_deleted_snapshots(events: Sequence[dict[str, Any]]) -> None:
        for event in events:
            if event.get("snapshot") and not streams.outputs.snapshots.has(event["snapshot"]):
                event["snapshot"] = None

    @router.get("/streams/{id}/counts", responses={200: {"content": {"text/csv": {}}}})
    async def counts(
        request: Request,
        id: str,
        by: Period = "hour",
        since: Since = None,
        until: Until = None,
        tz: TimeZone = "UTC",
        zone: Names = (),
        line: Names = (),
        type: Types = (),
        format: Literal["json", "csv"] | None = None,
    ) -> Response:
        """Each zone's and line's counts, by default for the last 24 hours or 30 days."""
        local = time_zone(tz)
        starts = _edges(*_span(since, until, local), by, local)
        known, present = await series_of(id)
        wanted, edges = _chosen(known, zone, line, type), list(map(milliseconds_of, starts))
        if len(wanted) * len(edges) > _MAX_ROWS:
            raise RequestError(f"That is over {_MAX_ROWS:,} rows. Ask for fewer zones or {by}s.")
        table = {  # a series at a time, so that new events are written in between
            series: await database.run(partial(counts_between, ids, edges))
            for series, ids in wanted.items()
        }
        listed = {series: own for series, own in table.items() if series in present or any(own)}
        rows = [
            {"start": start, **series.fields, "count": own[at]}
            for at, start in enumerate(each.isoformat() for each in starts[:-1])
            for series, own in listed.items()
        ]
        wants_csv = "text/csv" in request.headers.get("accept", "")
        return (
            _csv_reply(rows) if format == "csv" or (wants_csv and not format) else json_reply(rows)
        )

    return router


def _present(counts: Mapping[str, Any]) -> list[Series]:
    zones = [Series("zone", name, kind) for name in counts["zones"] for kind in ZONE_EVENTS]
    lines = counts["lines"].items()
    return zones + [Series("line", name, way) for name, ways in lines for way in ways]


def _chosen(
    known: Mapping[Series, list[int]],
    zones: Sequence[str],
    lines: Sequence[str],
    types: Sequence[str],
) -> dict[Series, list[int]]:
    named = {("zone", name) for name in zones} | {("line", name) for name in lines}
    for place, name in named - {series[:2] for series in known}:
        others = sorted({series.name for series in known if series.place == place})
        listed = f"Its {place}s are {', '.join(map(quoted, others))}." if others else "It has none."
        raise RequestError(f"The stream has no {place} {quoted(name)}. {listed}")
    return {
        series: ids
        for series, ids in known.items()
        if (not named or series[:2] in named) and (not types or series.fields["type"] in types)
    }


def _span(
    since: str | None, until: str | None, zone: tzinfo
) -> tuple[datetime | None, datetime | None]:
    start = None if since is None else moment("since", since, zone)
    end = None if until is None else moment("until", until, zone)
    if start and end and start.timestamp() >= end.timestamp():
        raise RequestError("until must be after since. For one day, give the next day as until.")
    return start, end


def _edges(
    since: datetime | None, until: datetime | None, by: Period, zone: tzinfo
) -> list[datetime]:
    """The start of each period that the span touches, and the end of the last."""
    until = (until or datetime.now(timezone.utc)).astimezone(timezone.utc)
    edges = []
    for start in period_starts(
        since or until - _USUAL_SPAN[by] - timedelta(milliseconds=1), by, zone
    ):
        edges.append(start)
        if start.timestamp() >= until.timestamp():
            break
        if len(edges) > _MAX_PERIODS:
            raise RequestError(f"That is over {_MAX_PERIODS:,} {by}s. Ask for a shorter time.")
    return edges


def _csv_reply(rows: Sequence[Mapping[str, Any]]) -> Response:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([as_text(str(row.get(column, ""))) for column in _COLUMNS] for row in rows)
    headers = {"Content-Disposition": 'attachment; filename="counts.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")
