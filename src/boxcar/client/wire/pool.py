"""The raw wire for asyncio: inference on kept-alive sockets, for the gateway."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Mapping
from typing import NamedTuple

import async_timeout

from boxcar.client.address import Address
from boxcar.client.control import unreachable
from boxcar.client.wire.http import CHUNKED, Reply, content_length, image_request, inference_result
from boxcar.core.contract import TIMING
from boxcar.core.detections import Detections, detections_from
from boxcar.core.errors import RequestTimeoutError
from boxcar.core.timing import Timing

_TIMEOUT = 120
_MAX_IDLE = 256
# A Kubernetes Service balances by connection, so a new replica gets only new connections.
_KEPT_SECONDS = 30
_BAD_GATEWAY = 502
_CONNECT_SECONDS = 3
# A host that drops packets is given up after 5 s, where the system would take minutes.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 5000}


class Inference(NamedTuple):
    found: Detections
    version: int
    timing: Timing | None


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    opened: float


class ConnectionPool:
    def __init__(self, address: Address, attempts: int = 1) -> None:
        """Several `attempts` suit replicas, where another can take over from one that died."""
        self._address, self._attempts = address, attempts
        self._tls = address.tls() if address.secure else None
        self._idle: list[_Connection] = []

    async def infer(
        self, model: str, image: bytes, options: Mapping[str, str], request_id: str | None = None
    ) -> Inference:
        reply = await self._reply_to(
            image_request(self._address, model, image, options, request_id)
        )
        described, tensors = inference_result(reply.checked())
        arrays = {name: tensor.to_array() for name, tensor in tensors.items()}
        timing = Timing(*arrays[TIMING].tolist()) if TIMING in arrays else None
        return Inference(detections_from(arrays, model), int(described["model_version"]), timing)

    async def _reply_to(self, request: bytes) -> Reply:
        left = self._attempts
        while True:
            left -= 1
            try:
                reply = await self._exchange(request)
            except RequestTimeoutError:  # an OSError too
                raise
            except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
                while self._idle:  # they lead to the same place
                    self._idle.pop().writer.close()
                if not left:
                    raise unreachable(self._address, error) from error
            else:
                if not left or reply.status != _BAD_GATEWAY:
                    return reply

    async def _exchange(self, request: bytes) -> Reply:
        reader, writer, _ = connection = await self._connection()
        loop = asyncio.get_running_loop()
        late = loop.call_later(_TIMEOUT, _give_up, reader)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = content_length(head)
            chunked = length is None and CHUNKED.search(head)
            body = await (_dechunked(reader) if chunked else reader.readexactly(length or 0))
            reply = Reply(int(head[9:12]), head, body)
        except BaseException:
            writer.transport.abort()
            raise
        finally:
            late.cancel()
        if reply.closes or len(self._idle) >= _MAX_IDLE:
            writer.close()
        else:
            self._idle.append(connection)
        return reply

    async def _connection(self) -> _Connection:
        while self._idle:
            reader, writer, opened = connection = self._idle.pop()
            is_old = time.monotonic() - opened > _KEPT_SECONDS
            if not (reader.at_eof() or writer.is_closing() or is_old):
                return connection
            writer.close()
        try:
            async with async_timeout.timeout(_CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(
                    self._address.host, self._address.port, ssl=self._tls
                )
        except asyncio.TimeoutError:
            raise ConnectionError(f"no connection within {_CONNECT_SECONDS} s") from None
        line = writer.get_extra_info("socket")
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _TCP_OPTIONS.keys() & vars(socket).keys():  # only Linux has them all
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_OPTIONS[name])
        return _Connection(reader, writer, time.monotonic())


async def _dechunked(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    await reader.readuntil(b"\r\n")
    return b"".join(chunks)


def _give_up(reader: asyncio.StreamReader) -> None:
    reader.set_exception(RequestTimeoutError(f"Triton did not answer within {_TIMEOUT} s."))
