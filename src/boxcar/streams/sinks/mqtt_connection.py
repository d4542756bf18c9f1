"""One connection to an MQTT broker, on paho, within the limits that the broker announces.

paho would connect again by itself, and resend past the broker's Receive Maximum. So each connection
has a client of its own, and the outbox sends again.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote

import async_timeout

from boxcar.streams.sinks.sink import Refusal

PORTS = {"mqtt": 1883, "mqtts": 8883}
_TIMEOUT, _KEEP_ALIVE_SECONDS = 10.0, 15
_MAX_UNACKNOWLEDGED = 20
_HEADER_BYTES = 16
_TEMPORARY_REFUSALS = ("Quota exceeded", "Unspecified error", "Implementation specific error")


class MqttConnection:
    """An asyncio wrapper around one paho client. Once `fault` is set, it is not used again."""

    def __init__(
        self, client_id: str, protocol: str, will: tuple[str, str], tls: ssl.SSLContext | None
    ) -> None:
        from paho.mqtt.client import Client, MQTTv5, MQTTv311
        from paho.mqtt.enums import CallbackAPIVersion

        self.fault: str | None = None
        """Why the connection has ended, or None while it is open."""
        self._loop, self._callback_ran = asyncio.get_running_loop(), asyncio.Event()
        self._is_accepted = False
        self._max_bytes, self._receive_maximum = 2**28, _MAX_UNACKNOWLEDGED
        self._unacknowledged: dict[int, asyncio.Future[Refusal | None]] = {}
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=MQTTv5 if protocol == "5" else MQTTv311,
            reconnect_on_failure=False,
        )
        if tls:
            client.tls_set_context(tls)
        client.will_set(*will, qos=1, retain=True)
        client.max_inflight_messages_set(0)  # `publish` keeps the limit
        client.on_connect = self._in_loop(self._connected)
        client.on_disconnect = self._in_loop(self._disconnected)
        client.on_publish = self._in_loop(self._acknowledged)

    async def open(self, address: SplitResult) -> None:
        if address.username:
            self._client.username_pw_set(unquote(address.username), unquote(address.password or ""))
        host, port = address.hostname or "", address.port or PORTS[address.scheme]
        try:
            await asyncio.to_thread(self._client.connect, host, port, _KEEP_ALIVE_SECONDS)
        except OSError as error:
            self.fault = f"cannot connect: {error}"
            return
        self._client.loop_start()
        await self._wait_until(lambda: self._is_accepted)

    async def publish(
        self, messages: Iterable[tuple[str, str]], retain: bool = False
    ) -> list[Refusal | None]:
        """Sends each topic and text at QoS 1, and returns the broker's answers."""
        answers = []
        for topic, text in messages:
            await self._wait_until(lambda: len(self._unacknowledged) < self._receive_maximum)
            answers.append(answer := self._loop.create_future())
            # The broker would drop the connection each time that a message too large is sent.
            if len(topic.encode()) + len(text) + _HEADER_BYTES > self._max_bytes:
                answer.set_result(Refusal(f"it takes {self._max_bytes} bytes at most", final=True))
            elif not self.fault:
                self._unacknowledged[self._client.publish(topic, text, 1, retain).mid] = answer
        await self._wait_until(lambda: not self._unacknowledged)
        return [each.result() if each.done() else Refusal(str(self.fault)) for each in answers]

    def close(self) -> None:
        self.fault = self.fault or "it is closed"
        self._client.disconnect()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Waits for the condition, or for the connection's end. A silent broker ends it."""
        while not (condition() or self.fault):
            self._callback_ran.clear()
            try:
                async with async_timeout.timeout(_TIMEOUT):
                    await self._callback_ran.wait()
            except asyncio.TimeoutError:
                self.fault = "the broker does not answer"
                self._abort()

    def _abort(self) -> None:
        """Ends the connection with no DISCONNECT, so that the broker sends the will."""
        if isinstance(connection := self._client.socket(), socket.socket):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # TLS is left to paho's thread

    def _in_loop(self, handle: Callable[..., None]) -> Callable[..., None]:
        def callback(_client: object, _data: object, *arguments: Any) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(handle, *arguments)
                self._loop.call_soon_threadsafe(self._callback_ran.set)

        return callback

    def _connected(self, _flags: object, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            old = reason == "Unsupported protocol version"
            advice = "Pass --mqtt-protocol 3.1.1" if old else "Check the login in --mqtt"
            self.fault = f"the broker says: {reason}. {advice}."
            return
        self._is_accepted = True
        self._max_bytes = getattr(properties, "MaximumPacketSize", self._max_bytes)
        announced = getattr(properties, "ReceiveMaximum", _MAX_UNACKNOWLEDGED)
        self._receive_maximum = min(announced, _MAX_UNACKNOWLEDGED)

    def _disconnected(self, _flags: object, reason: Any, _properties: object) -> None:
        self.fault = self.fault or f"the connection was closed ({reason})."
        client = self._client  # its sockets close only once nothing refers to it
        client.on_connect = client.on_disconnect = client.on_publish = None

    def _acknowledged(self, mid: int, reason: Any, _properties: object) -> None:
        if answer := self._unacknowledged.pop(mid, None):
            refusal = Refusal(str(reason), final=str(reason) not in _TEMPORARY_REFUSALS)
            answer.set_result(refusal if reason.is_failure else None)
