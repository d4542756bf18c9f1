"""A request that the ingress answers itself."""

import json
from http import HTTPStatus

from boxcar.core.contract import HTTP_PORT, OVERLOADED
from boxcar.core.sizes import size_text

USE_THE_HTTP_PORT = f"Call the HTTP port, which is {HTTP_PORT} by default."


class Refusal(Exception):
    def __init__(self, status: int, message: str, cause: str = "malformed") -> None:
        """`status` is HTTP's, and `cause` is the word that metrics count it under."""
        super().__init__(message)
        self.status, self.cause = status, cause


def too_large(limit: int, what: str = "The request") -> Refusal:
    message = f"{what} is too large: the limit is {size_text(limit)}. Send a smaller one."
    return Refusal(413, message, "too_large")


def overloaded() -> Refusal:
    return Refusal(503, OVERLOADED, "overload")


def http_error(refusal: Refusal) -> bytes:
    return http_reply(refusal.status, json.dumps({"error": str(refusal)}).encode())


def http_reply(status: int, body: bytes, content_type: str = "application/json") -> bytes:
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: {content_type}\r\n"
    head += {503: "Retry-After: 1\r\n", 401: "WWW-Authenticate: Bearer\r\n"}.get(status, "")
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
