"""The raw wire for asyncio: inference on kept-alive sockets, for the gateway."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from boxcar.client.address import Address
from boxcar.client.control import unreachable
from boxcar.client.wire.http import Reply, content_length, image_request, inference_result
from boxcar.client.wire.tensors import detections_in
from boxcar.core.detections import Detections
from boxcar.core.errors import RequestTimeoutError

_TIMEOUT = 120
_MOST_IDLE = 256

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ConnectionPool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: list[_Connection] = []

    async def infer(
        self, model: str, image: bytes, options: Mapping[str, str]
    ) -> tuple[Detections, int]:
        """The detections, and the version of the model that found them."""
        try:
            reply = await self._exchange(image_request(self._address, model, image, options))
        except RequestTimeoutError:  # an OSError too
            raise
        except (OSError, EOFError) as error:
            raise unreachable(self._address, error) from error
        described, tensors = inference_result(reply.checked())
        return detections_in(tensors, model), int(described["model_version"])

    async def _exchange(self, request: bytes) -> Reply:
        reader, writer = await self._connection()
        loop = asyncio.get_running_loop()
        late = loop.call_later(_TIMEOUT, _give_up, reader)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(content_length(head) or 0)
        except BaseException:
            writer.transport.abort()
            raise
        finally:
            late.cancel()
        reply = Reply(int(head[9:12]), head, body)
        if reply.closes or len(self._idle) >= _MOST_IDLE:
            writer.close()
        else:
            self._idle.append((reader, writer))
        return reply

    async def _connection(self) -> _Connection:
        while self._idle:
            reader, writer = self._idle.pop()
            if not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.close()  # that Triton was restarted
        return await asyncio.open_connection(self._address.host, self._address.port)


def _give_up(reader: asyncio.StreamReader) -> None:
    reader.set_exception(RequestTimeoutError(f"Triton did not answer within {_TIMEOUT} s."))
