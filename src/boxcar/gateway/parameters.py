"""Reading the parameters of a query."""

from __future__ import annotations

import re
from datetime import datetime, tzinfo
from typing import TypeVar, get_origin
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import Request
from pydantic import TypeAdapter

from boxcar.core.errors import RequestError, quoted

Endpoint = TypeVar("Endpoint")

_TIME = TypeAdapter(datetime)
_YEARS = range(1971, 3000)  # a date such as 20261230 would be taken for seconds, in 1970


async def refuse_unknown_parameters(request: Request) -> None:
    """Refuses a query parameter that the route does not declare, or one that is given twice."""
    route = request.scope["route"]
    if not request.scope["query_string"] or getattr(route.endpoint, "reads_options", False):
        return
    declared = (each.query_params for each in (route.dependant, *route.dependant.dependencies))
    known = {each.alias: each.field_info.annotation for own in declared for each in own}
    for name in request.query_params:
        if name not in known:
            others = f"Its parameters are {', '.join(known)}." if known else "It takes none."
            raise RequestError(f"{route.path} has no parameter {quoted(name)}. {others}")
        if len(request.query_params.getlist(name)) > 1 and get_origin(known[name]) is not tuple:
            raise RequestError(f"The parameter {name} is given twice. Leave one out.")


def reads_options(endpoint: Endpoint) -> Endpoint:
    """Marks a route that checks its query itself, together with the options in its body."""
    endpoint.reads_options = True  # type: ignore[attr-defined]
    return endpoint


def time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name.strip())
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise RequestError(f"tz is a time zone like Europe/Paris, not {quoted(name)}.") from None


def moment(name: str, text: str, zone: tzinfo) -> datetime:
    """Reads an ISO 8601 date or time, or seconds since 1970. One with no offset is in `zone`."""
    # A + that was typed into a URL arrives as a space.
    typed = re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", text.strip())
    try:
        read = _TIME.validate_python(typed)
        if read.year in _YEARS:
            return read if read.tzinfo else read.replace(tzinfo=zone)
    except ValueError:
        pass
    raise RequestError(
        f"{name} is a date or a time, like 2026-12-30 or 2026-12-30T08:00:00Z; not {quoted(text)}."
    )
