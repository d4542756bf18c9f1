"""Who may call: the API key, and keeping other sites' pages out."""

from __future__ import annotations

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from boxcar.core.contract import HTTP_PORT
from boxcar.gateway.replies import error_reply
from boxcar.gateway.settings import ANY_ORIGIN, GatewaySettings, is_loopback

PROBES = ("/ready", "/live")
DEEPSTACK = "/v1/vision/"  # its clients send the key in the form, so its routes check that
_NOT_TRITON = (
    "This is boxcar's gateway, which takes POST /detect. Triton's routes are on its own HTTP "
    f"port, which is {HTTP_PORT} by default."
)


class Guard:
    """ASGI middleware that refuses a wrong key, a foreign Host header and cross-site changes."""

    def __init__(self, app: ASGIApp, settings: GatewaySettings) -> None:
        self._app = app
        self._key = settings.api_key.encode() if settings.api_key else None
        self._only_local_names = is_loopback(settings.gateway_host) and not self._key
        self._origins = settings.cors_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["path"] in PROBES else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if f"{scope['path']}/".startswith("/v2/"):
            return error_reply(404, _NOT_TRITON)
        lacks_key = self._key and not any(
            hmac.compare_digest(k, self._key) for k in _keys_in(headers)
        )
        scope["state"]["lacks_key"] = bool(lacks_key)
        if lacks_key and not scope["path"].startswith(DEEPSTACK):
            # Basic, so that a browser asks for it, and sends it with the page's own requests.
            message = "Send the API key as 'Authorization: Bearer KEY', or as the password."
            return error_reply(401, message, {"WWW-Authenticate": 'Basic realm="boxcar"'})
        # A site can point its own name at 127.0.0.1, and would then count as the same origin.
        if self._only_local_names and not _is_local_name(headers.get("host", "localhost")):
            return error_reply(403, "Call the gateway as localhost, or start it with an API key.")
        is_allowed = ANY_ORIGIN in self._origins or headers.get("origin") in self._origins
        if scope["method"] not in ("GET", "HEAD") and _is_cross_site(headers) and not is_allowed:
            message = (
                "Requests from another site's page are refused, unless --cors-origin names it."
            )
            return error_reply(403, message)
        return None


def _keys_in(headers: Headers) -> list[bytes]:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    keys = [headers.get("x-api-key", "").encode(), credentials.strip().encode()]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            keys.append(base64.b64decode(credentials).partition(b":")[2])
    return keys


def _is_local_name(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return f".{name}".endswith(".localhost") or bool(ipaddress.ip_address(name))
    return False


def _is_cross_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):  # right even where a proxy changes the host
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
