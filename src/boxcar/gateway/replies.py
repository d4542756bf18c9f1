"""JSON replies, and errors in Triton's own form."""

from __future__ import annotations

import json
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from boxcar.core.errors import (
    OverloadedError,
    RequestError,
    RequestTimeoutError,
    ServerError,
    UnavailableError,
    UsageError,
)

RETRY = {"Retry-After": "1"}


def json_reply(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    own = {"X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(json.dumps(content) + "\n", status, own, "application/json")


def error_reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_reply({"error": message}, status, headers)


async def reply_for(request: Request, error: Exception) -> Response:
    return error_reply(*outcome_of(error))


def outcome_of(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    """The status, message and headers of the reply to an error."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers
    if isinstance(error, RequestError | UsageError | ClientDisconnect):
        return 400, str(error), None
    if isinstance(error, OverloadedError):
        return 503, str(error), RETRY
    if isinstance(error, UnavailableError):
        return 503, "The detector is not answering just now. Try again shortly.", RETRY
    if isinstance(error, RequestTimeoutError):
        return 504, "Triton did not answer in time.", None
    return 502 if isinstance(error, ServerError) else 500, str(error), None
