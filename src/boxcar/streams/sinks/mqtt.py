"""Events to an MQTT broker, each acknowledged, with a status that the broker keeps."""

from __future__ import annotations

import asyncio
import secrets
import ssl
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import SplitResult, unquote

from boxcar.core.errors import UsageError
from boxcar.core.settings import setting
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.network import (
    CertificateFile,
    Url,
    certificate_setting,
    split_url,
    trusting,
)
from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkSettings, SinkUnavailableError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_TIMEOUT, _KEEP_ALIVE_SECONDS, _MAX_PAUSE = 5.0, 15, 2
_MAX_UNACKNOWLEDGED = 1024
_HEADER_BYTES = 16
_TEMPORARY = ("Quota exceeded", "Unspecified error", "Implementation specific error")


class MqttSettings(SinkSettings):
    sink_name = "mqtt"

    url: Url = setting("Send the streams' events to this MQTT broker.", "URL", "", is_secret=True)
    prefix: str = setting("The start of each topic.", "TEXT", "boxcar/")
    protocol: Literal["5", "3.1.1"] = setting("The version of MQTT.", default="5")
    certificate: CertificateFile | None = certificate_setting()

    @property
    def address(self) -> SplitResult:
        url = self.url if "://" in self.url else f"mqtt://{self.url}"
        address = split_url(url, _PORTS)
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
        return trusting(self.certificate, "--mqtt-certificate")

    def open(self, replica: Replica) -> MqttSink:
        return MqttSink(self, replica)


class MqttSink(Sink):
    """Delivers through paho, whose thread connects and sends again what was not acknowledged."""

    name = "mqtt"
    title = "MQTT"

    def __init__(self, settings: MqttSettings, replica: Replica) -> None:
        from paho.mqtt.client import Client, MQTTv5, MQTTv311
        from paho.mqtt.enums import CallbackAPIVersion

        self.buffer, self._prefix = settings.buffer, settings.prefix
        self._status_topic = f"{settings.prefix}status"
        if replica.count > 1:
            self._status_topic += f"/{replica.ordinal}"
        self._loop = asyncio.get_running_loop()
        self._fault: str | None = None
        self._tried = asyncio.Event()
        self._most_bytes = 2**28
        self._sent: dict[Message, asyncio.Future[Refusal | None]] = {}
        self._by_mid: dict[int, asyncio.Future[Refusal | None]] = {}

        address = settings.address
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            f"boxcar{secrets.token_hex(8)}",
            protocol=MQTTv5 if settings.protocol == "5" else MQTTv311,
        )
        if address.username:
            client.username_pw_set(unquote(address.username), unquote(address.password or ""))
        if address.scheme == "mqtts":
            client.tls_set_context(settings.tls())
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.max_queued_messages_set(_MAX_UNACKNOWLEDGED)
        client.reconnect_delay_set(1, _MAX_PAUSE)
        client.on_connect = self._in_loop(self._connected)
        client.on_disconnect = self._in_loop(self._disconnected)
        client.on_publish = self._in_loop(self._acknowledged)
        client.on_connect_fail = self._failed_to_connect
        port = address.port or _PORTS[address.scheme]
        client.connect_async(address.hostname or "", port, _KEEP_ALIVE_SECONDS)
        client.loop_start()

    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._tried.wait(), _TIMEOUT)
        if self._fault or not self._tried.is_set():
            raise SinkUnavailableError(self._fault or "the broker does not answer")
        # A message that timed out is still with paho, and must not be handed over twice.
        self._sent = {each: self._sent.get(each) or self._publish(each) for each in batch}
        if batch:
            await asyncio.wait(self._sent.values(), timeout=_TIMEOUT)
        late = Refusal("the broker does not acknowledge them")
        return [
            self._sent.pop(each).result() if self._sent[each].done() else late for each in batch
        ]

    async def close(self) -> None:
        with suppress(RuntimeError, ValueError):  # not connected, so the will has said it
            farewell = self._client.publish(self._status_topic, "offline", qos=1, retain=True)
            await asyncio.to_thread(farewell.wait_for_publish, 1)
        self._client.disconnect()

    def _publish(self, message: Message) -> asyncio.Future[Refusal | None]:
        from paho.mqtt.enums import MQTTErrorCode

        answer: asyncio.Future[Refusal | None] = self._loop.create_future()
        topic = f"{self._prefix}{message.stream}/events"
        # The broker would drop the connection each time that a message too large is sent.
        if len(topic.encode()) + len(message.text) + _HEADER_BYTES > self._most_bytes:
            answer.set_result(Refusal(f"it takes {self._most_bytes} bytes at most", final=True))
            return answer
        queued = self._client.publish(topic, message.text, qos=1)
        if queued.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            answer.set_result(Refusal("the broker does not acknowledge them"))
        else:
            self._by_mid[queued.mid] = answer
        return answer

    def _in_loop(self, handle: Callable[..., None]) -> Callable[..., None]:
        def callback(_client: object, _data: object, *arguments: Any) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(handle, *arguments)

        return callback

    def _connected(self, _flags: object, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            old = reason == "Unsupported protocol version"
            advice = "Pass --mqtt-protocol 3.1.1" if old else "Check the login in --mqtt"
            return self._enter(f"the broker says: {reason}. {advice}.")
        self._most_bytes = getattr(properties, "MaximumPacketSize", self._most_bytes)
        self._client.publish(self._status_topic, "online", qos=1, retain=True)
        return self._enter(None)

    def _disconnected(self, _flags: object, reason: Any, _properties: object) -> None:
        self._enter(self._fault or f"the connection was closed ({reason}).")

    def _failed_to_connect(self, client: object, data: object) -> None:
        """Reports the cause. paho passes none, but calls this while it handles the exception."""
        self._in_loop(self._enter)(client, data, f"cannot connect: {sys.exc_info()[1]}")

    def _enter(self, fault: str | None) -> None:
        self._fault = fault
        self._tried.set()

    def _acknowledged(self, mid: int, reason: Any, _properties: object) -> None:
        if answer := self._by_mid.pop(mid, None):
            refusal = Refusal(str(reason), final=str(reason) not in _TEMPORARY)
            answer.set_result(refusal if reason.is_failure else None)
