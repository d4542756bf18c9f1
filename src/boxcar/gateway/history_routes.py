"""The routes that look up stored events and counts."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone, tzinfo
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Depends, Query, Request, Response

from boxcar.core.errors import RequestError, quoted
from boxcar.gateway import openapi
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.history_csv import counts_as_csv, events_as_csv
from boxcar.gateway.parameters import moment, time_zone
from boxcar.gateway.replies import json_reply
from boxcar.gateway.stream_routes import no_such_stream
from boxcar.streams.event_store.queries import (
    Cursor,
    Found,
    Search,
    counts_between,
    stored_attributes,
    stored_series,
)
from boxcar.streams.event_store.times import Period, milliseconds_of, period_starts
from boxcar.streams.manager import Streams
from boxcar.streams.pipeline import Pipeline
from boxcar.streams.stages.counts import ZONE_EVENTS, Series
from boxcar.streams.stages.places import with_distinct_names
from boxcar.streams.stages.where import Where, comparable

_DEFAULT_EVENTS, _MAX_EVENTS, _MAX_PERIODS, _MAX_ROWS = 50, 1000, 10_000, 100_000
_MAX_FILTERS = 32
_DEFAULT_SPAN = {"hour": timedelta(hours=23), "day": timedelta(days=29)}  # before the last period
_END = 2**62
_LIMIT = f"The events on a page. The default is {_DEFAULT_EVENTS}, and all of them as CSV."
_WHERE = "Only events with this value, like `text:AB123CD`. Repeat it for more."

Since = Annotated[str | None, Query(description="From this date or time on, in ISO 8601.")]
Until = Annotated[str | None, Query(description="Up to this date or time, which is left out.")]
TimeZone = Annotated[str, Query(description="The time zone of dates, and of times with no offset.")]
Names = Annotated[tuple[str, ...], Query(description="Only this one. Repeat it for more.")]
Types = Annotated[tuple[Literal["entered", "left", "dwelling", "changed", "crossed"], ...], Query()]
Wheres = Annotated[tuple[str, ...], Query(description=_WHERE)]
Format = Literal["json", "csv"] | None


class _NamedSeries(NamedTuple):
    """A series with its events' fields, under the name that its zone or line has now."""

    stream: str
    fields: dict[str, str]
    ids: list[int]
    is_current: bool
    """Whether the stream still has this zone or line. It is then listed even with no events."""


class EventQuery:
    """The parameters that choose events."""

    def __init__(
        self,
        since: Since = None,
        until: Until = None,
        tz: TimeZone = "UTC",
        zone: Names = (),
        line: Names = (),
        type: Types = (),
        where: Wheres = (),
        label: Names = (),
        track_id: Annotated[tuple[int, ...], Query()] = (),
        limit: Annotated[int | None, Query(ge=1, le=_MAX_EVENTS, description=_LIMIT)] = None,
        cursor: Annotated[
            str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$", description="From `Link`.")
        ] = None,
        format: Format = None,
    ) -> None:
        if len(where) + len(label) + len(track_id) > _MAX_FILTERS:
            raise RequestError(f"Give up to {_MAX_FILTERS} of where, label and track_id together.")
        start, end = _span(since, until, time_zone(tz))
        before = Cursor(milliseconds_of(end) if end else _END, 0)
        self.before = min(before, Cursor(*map(int, cursor.split("-")))) if cursor else before
        self.search = Search(
            {}, milliseconds_of(start) if start else 0, _parse_where(where), label, track_id
        )
        self.places, self.limit, self.format = (zone, line, type), limit, format


def history_routes(streams: Streams, detectors: Detectors) -> APIRouter:
    router, publisher = APIRouter(), streams.outputs.publisher
    database = publisher.store.database

    async def series_of(names: Iterable[str]) -> list[_NamedSeries]:
        """These streams' stored series, and those of their current zones and lines."""
        await publisher.saved()
        if not publisher.is_open:
            return []
        stored = await database.run(lambda db: {name: stored_series(name, db) for name in names})
        listed = []
        for stream, own in stored.items():
            runner = streams.runners.get(stream)
            places = (runner.reporter.pipeline if runner else publisher.state_of(stream)).places
            shown = {each.key: each.name for each in with_distinct_names(places)}
            current = _current_series(runner.reporter.pipeline) if runner else []
            for series in dict.fromkeys([*current, *own]):
                fields = series.fields(shown.get(series.place_key, series.place_id))
                listed.append(_NamedSeries(stream, fields, own.get(series, []), series in current))
        return listed

    async def known(stream: str) -> list[str]:
        if stream not in await streams.with_history():
            raise no_such_stream(streams, stream)
        return [stream]

    async def check_keys(where: Where) -> None:
        """Refuses a mistyped key, which would look like an object that never came."""
        stages = (stage for each in detectors.served.values() for stage in each.description.then)
        keys = {stage.key for stage in stages if stage.gives != "vector"}
        keys |= await database.run(stored_attributes)
        unknown = where.keys() - set(map(comparable, keys))
        if keys and unknown:
            raise RequestError(
                f"where names {quoted(min(unknown))}, which no event has as a class or a text. "
                f"Those are under: {', '.join(sorted(keys))}."
            )

    async def events_reply(
        request: Request, query: EventQuery, names: Iterable[str], names_streams: bool
    ) -> Response:
        as_csv = _wants_csv(request, query.format)
        series = {
            id: ({"stream": each.stream} if names_streams or as_csv else {}) | each.fields
            for each in _filtered(await series_of(names), *query.places)
            for id in each.ids
        }
        if query.search.where and publisher.is_open:
            await check_keys(query.search.where)
        search = replace(query.search, series=series, with_embeddings=not as_csv)
        limit = query.limit or (_MAX_ROWS if as_csv else _DEFAULT_EVENTS)
        found: Found = []
        before: Cursor | None = query.before
        while before and len(found) <= limit and not await request.is_disconnected():
            more, before = await database.run(
                partial(search.newest, before, limit + 1 - len(found))
            )
            found += more
        page, headers = [event for _, event in found[:limit]], {}
        if len(found) > _MAX_ROWS:
            raise RequestError(
                f"That is over {_MAX_ROWS:,} events. Narrow it with since and until."
            )
        if len(found) > limit:
            following = request.url.include_query_params(cursor="{}-{}".format(*found[-2][0]))
            headers["Link"] = f'<?{following.query}>; rel="next"'
        await asyncio.to_thread(forget_deleted_snapshots, page)
        if as_csv:
            return await asyncio.to_thread(events_as_csv, page, headers)
        return json_reply(page, headers=headers)

    def forget_deleted_snapshots(events: Sequence[dict[str, Any]]) -> None:
        for event in events:
            if event.get("snapshot") and not streams.outputs.snapshots.has(event["snapshot"]):
                event["snapshot"] = None

    @router.get("/streams/{id}/events", responses=openapi.EVENTS)
    async def events(
        request: Request, id: str, query: Annotated[EventQuery, Depends()]
    ) -> Response:
        """The events of its zones and lines, the newest first. `Link` names the next page."""
        return await events_reply(request, query, await known(id), names_streams=False)

    @router.get("/events/search", responses=openapi.EVENTS_OF_ALL_STREAMS)
    async def search(request: Request, query: Annotated[EventQuery, Depends()]) -> Response:
        """The same for all of this gateway's streams, also removed ones. Each has its `stream`."""
        return await events_reply(request, query, await streams.with_history(), names_streams=True)

    @router.get("/events/streams", responses=openapi.STREAMS_WITH_HISTORY)
    async def streams_with_history() -> Response:
        """The streams that run, and the removed ones whose history can still be asked for."""
        names = await streams.with_history()
        counted = {each.stream for each in await series_of(names)}
        listed = sorted(name for name in names if name in streams.runners or name in counted)
        return json_reply([{"id": name, "removed": name not in streams.runners} for name in listed])

    @router.get("/streams/{id}/counts", responses=openapi.COUNTS)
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
        format: Format = None,
    ) -> Response:
        """Each zone's and line's counts, by default for the last 24 hours or 30 days."""
        local = time_zone(tz)
        starts = _edges(*_span(since, until, local), by, local)
        wanted = _filtered(await series_of(await known(id)), zone, line, type)
        edges = list(map(milliseconds_of, starts))
        if len(wanted) * len(edges) > _MAX_ROWS:
            raise RequestError(f"That is over {_MAX_ROWS:,} rows. Ask for fewer zones or {by}s.")
        table = [  # a series at a time, so that new events are written in between
            (each, await database.run(partial(counts_between, each.ids, edges))) for each in wanted
        ]
        listed = [(each.fields, own) for each, own in table if each.is_current or any(own)]
        rows = [
            {"start": start, **fields, "count": own[at]}
            for at, start in enumerate(each.isoformat() for each in starts[:-1])
            for fields, own in listed
        ]
        return counts_as_csv(rows) if _wants_csv(request, format) else json_reply(rows)

    return router


def _current_series(pipeline: Pipeline) -> list[Series]:
    """The series of a stream's zones and lines, whether or not they have had an event."""
    counts = pipeline.counts()
    ids = {(at.kind, at.name): at.id for at in pipeline.places if not at.is_deleted}
    kinds = {("zone", name): ZONE_EVENTS for name in counts["zones"]}
    kinds |= {("line", name): ways for name, ways in counts["lines"].items()}
    return [Series(key[0], ids[key], kind) for key, own in kinds.items() for kind in own]


def _filtered(
    known: Sequence[_NamedSeries], zones: Sequence[str], lines: Sequence[str], types: Sequence[str]
) -> list[_NamedSeries]:
    named = {("zone", name) for name in zones} | {("line", name) for name in lines}
    for place, name in named:
        others = sorted({each.fields[place] for each in known if place in each.fields})
        if name not in others:
            own = ", ".join(map(quoted, others))
            listed = f"Its {place}s are {own}." if others else "It has none."
            raise RequestError(f"The history has no {place} {quoted(name)}. {listed}")
    return [
        each
        for each in known
        if (not named or not named.isdisjoint(each.fields.items()))
        and (not types or each.fields["type"] in types)
    ]


def _parse_where(conditions: Sequence[str]) -> Where:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        key, _, value = condition.partition(":")
        if not (key.strip() and value.strip()):
            raise RequestError(
                f"where takes an attribute and a value, like text:AB123CD, not {quoted(condition)}."
            )
        where.setdefault(comparable(key), []).append(value)
    return where


def _wants_csv(request: Request, format: str | None) -> bool:
    return format == "csv" if format else "text/csv" in request.headers.get("accept", "")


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
    since = since or until - _DEFAULT_SPAN[by] - timedelta(milliseconds=1)
    edges = []
    for start in period_starts(since, by, zone):
        edges.append(start)
        if start.timestamp() >= until.timestamp():
            break
        if len(edges) > _MAX_PERIODS:
            raise RequestError(f"That is over {_MAX_PERIODS:,} {by}s. Ask for a shorter time.")
    return edges
