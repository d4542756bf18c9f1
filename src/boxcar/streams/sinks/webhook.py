"""Sends events to a URL, one POST each, with the signature of Standard Webhooks."""

from __future__ import annotations

import asyncio
import base64
import hmac
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from boxcar.core.errors import UsageError
from boxcar.core.settings import setting
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.network import (
    CertificateFile,
    Url,
    certificate_setting,
    split_url,
    tls_context,
)
from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkSettings, SinkUnavailableError

_TIMEOUT = 30.0  # Standard Webhooks advises 15 to 30 s
_BASE64_SECRET_PREFIX = "whsec_"
_FINAL_STATUSES = (400, 409, 413, 422)  # these blame the event, so a retry would not help
_GONE = 410
_MAX_RETRY_AFTER = 3600
_SWITCHED_OFF = "it answered 410 Gone, so nothing more is sent until the server is started again"


class WebhookSettings(SinkSettings):
    """The flags that start with --webhook."""

    sink_name = "webhook"

    url: Url = setting("Post each of the streams' events to this URL.", "URL", "", is_secret=True)
    secret: str | None = setting("Sign each request with this.", "TEXT", is_secret=True)
    certificate: CertificateFile | None = certificate_setting()

    def check(self) -> None:
        if split_url(self.url, ("http", "https")) is None:
            raise UsageError(
                "--webhook takes a URL like https://HOST/PATH. Percent-encode any space, and any "
                "/ ? or # in its password."
            )
        self.key()
        tls_context(self.certificate, "--webhook-certificate")

    def key(self) -> bytes | None:
        """Returns the signing key, or None if there is no secret."""
        if self.secret is None:
            return None
        secret = self.secret.strip()
        try:
            key = secret.encode()
            if secret.startswith(_BASE64_SECRET_PREFIX):
                key = base64.b64decode(f"{secret.removeprefix(_BASE64_SECRET_PREFIX)}==")
        except ValueError:
            key = b""
        if not key:
            raise UsageError("--webhook-secret takes some text, or whsec_ and a key in base64.")
        return key

    def open(self, replica: Replica) -> WebhookSink:
        return WebhookSink(self)


class WebhookSink(Sink):
    """Posts one event at a time. After a 410, it sends nothing more until the next start."""

    name = "webhook"
    title = "The webhook"
    batch = 1  # so that a `left` never overtakes its `entered`

    def __init__(self, settings: WebhookSettings) -> None:
        import aiohttp

        self.buffer, self._url, self._key = settings.buffer, settings.url, settings.key()
        self._is_gone = False
        trusted = tls_context(settings.certificate, "--webhook-certificate")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trusted),
            timeout=aiohttp.ClientTimeout(_TIMEOUT),
            headers={"Content-Type": "application/json", "User-Agent": "boxcar"},
        )

    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        if self._is_gone:
            raise SinkUnavailableError(_SWITCHED_OFF)
        return [await self._post(message) for message in batch]

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, message: Message) -> Refusal | None:
        import aiohttp

        headers = {"webhook-id": message.id, "webhook-timestamp": str(int(time.time()))}
        if self._key:
            signed = ".".join([*headers.values(), message.text]).encode()
            signature = base64.b64encode(hmac.digest(self._key, signed, "sha256")).decode()
            headers["webhook-signature"] = f"v1,{signature}"
        try:
            async with self._session.post(
                self._url, data=message.text, headers=headers, allow_redirects=False
            ) as reply:
                return self._refusal(reply.status, reply.headers.get("Retry-After", ""))
        except asyncio.TimeoutError:
            raise SinkUnavailableError(f"no answer came in {_TIMEOUT:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise SinkUnavailableError(str(error)) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Their messages hold the URL, which is often the secret.
            raise SinkUnavailableError(f"the request failed ({type(error).__name__})") from None

    def _refusal(self, status: int, retry_after: str) -> Refusal | None:
        if 200 <= status < 300:
            return None
        if status == _GONE:
            self._is_gone = True
            return Refusal(_SWITCHED_OFF)
        wait = min(_seconds_in(retry_after), _MAX_RETRY_AFTER)
        advice = ", and no redirect is followed" if 300 <= status < 400 else ""
        return Refusal(f"it answers {status}{advice}", status in _FINAL_STATUSES and not wait, wait)


def _seconds_in(retry_after: str) -> float:
    """Reads a Retry-After header, which has a number of seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    with suppress(ValueError, OverflowError):
        return max(0, mktime_tz(date) - time.time()) if date else 0
    return 0
