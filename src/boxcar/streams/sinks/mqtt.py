"""Sends events to an MQTT broker at QoS 1, and keeps a retained status topic there."""

from __future__ import annotations

import asyncio
import secrets
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal
from urllib.parse import SplitResult

import async_timeout

from boxcar.core.errors import UsageError
from boxcar.core.settings import setting
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.mqtt_connection import PORTS, MqttConnection
from boxcar.streams.sinks.network import (
    CertificateFile,
    Url,
    certificate_setting,
    split_url,
    tls_context,
)
from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkSettings, SinkUnavailableError

_MAX_CLOSE_SECONDS = 1


class MqttSettings(SinkSettings):
    """The flags that start with --mqtt."""

    sink_name = "mqtt"

    url: Url = setting("Send the streams' events to this MQTT broker.", "URL", "", is_secret=True)
    prefix: str = setting("The start of each topic.", "TEXT", "boxcar/")
    protocol: Literal["5", "3.1.1"] = setting("The version of MQTT.", default="5")
    certificate: CertificateFile | None = certificate_setting()

    @property
    def address(self) -> SplitResult:
        url = self.url if "://" in self.url else f"mqtt://{self.url}"
        address = split_url(url, PORTS)
        if address is None or address.path.strip("/") or address.query:
            raise UsageError(
                "--mqtt takes a URL like mqtt://USER:PASSWORD@HOST:1883, or mqtts:// for TLS. "
                "Percent-encode any / ? or # in the password. Topics are set by --mqtt-prefix."
            )
        return address

    def check(self) -> None:
        if any(sign in self.prefix for sign in "+#") or not self.prefix.isprintable():
            raise UsageError("--mqtt-prefix starts a topic, so it cannot hold + or #.")
        if self.address.scheme == "mqtt" and self.certificate:
            raise UsageError("--mqtt-certificate is for TLS. Start the URL with mqtts://.")
        self.tls()

    def tls(self) -> ssl.SSLContext:
        return tls_context(self.certificate, "--mqtt-certificate")

    def open(self, replica: Replica) -> MqttSink:
        return MqttSink(self, replica)


class MqttSink(Sink):
    """Publishes to a topic for each stream, and opens a new connection whenever one has ended."""

    name = "mqtt"
    title = "MQTT"

    def __init__(self, settings: MqttSettings, replica: Replica) -> None:
        self.buffer, self._settings = settings.buffer, settings
        self._status_topic = f"{settings.prefix}status"
        if replica.count > 1:
            self._status_topic += f"/{replica.ordinal}"
        # All connections share this id, so the broker ends the old one, and sends its will, first.
        self._client_id = f"boxcar{secrets.token_hex(8)}"
        self._tls = settings.tls() if settings.address.scheme == "mqtts" else None
        self._connection: MqttConnection | None = None

    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        connection = await self._connected()
        topics = [f"{self._settings.prefix}{message.stream}/events" for message in batch]
        return await connection.publish(zip(topics, (each.text for each in batch), strict=True))

    async def close(self) -> None:
        if self._connection and not self._connection.fault:  # after a fault, the will is sent
            with suppress(asyncio.TimeoutError):
                async with async_timeout.timeout(_MAX_CLOSE_SECONDS):
                    await self._connection.publish([(self._status_topic, "offline")], retain=True)
            self._connection.close()

    async def _connected(self) -> MqttConnection:
        if self._connection is None or self._connection.fault:
            settings, will = self._settings, (self._status_topic, "offline")
            self._connection = MqttConnection(self._client_id, settings.protocol, will, self._tls)
            await self._connection.open(settings.address)
            await self._connection.publish([(self._status_topic, "online")], retain=True)
        if self._connection.fault:
            raise SinkUnavailableError(self._connection.fault)
        return self._connection
