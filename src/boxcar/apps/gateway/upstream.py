"""Inference on kept-alive sockets to the Triton beside the gateway.

`AsyncClient` would do, but on cores shared with the detector it adds half to the gateway's cost.
"""

from __future__ import annotations

import asyncio
import struct
from collections.abc import Mapping

import numpy as np

from boxcar.apps import wire
from boxcar.client.address import Address
from boxcar.client.rest import unreachable
from boxcar.core.detections import Detections
from boxcar.core.errors import RequestTimeoutError

_TIMEOUT = 120
_MOST_IDLE = 256

Line = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Upstream:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: list[Line] = []

    async def infer(
        self, model: str, image: bytes, options: Mapping[str, str]
    ) -> tuple[Detections, int]:
        """The detections, and the version of the model that found them."""
        try:
            reply = await self._exchange(wire.image_request(self._address, model, image, options))
        except RequestTimeoutError:  # an OSError too
            raise
        except (OSError, EOFError) as error:
            raise unreachable(self._address, error) from error
        described, tensors = wire.inference_result(reply.checked())
        boxes, scores, class_ids = wire.detection_arrays(tensors)
        labels = np.array(_texts(tensors["labels"].content), object)
        size = struct.unpack("<ii", tensors["size"].content)
        return Detections(boxes, scores, class_ids, labels, size), int(described["model_version"])

    async def _exchange(self, request: bytes) -> wire.Reply:
        reader, writer = await self._line()
        loop = asyncio.get_running_loop()
        late = loop.call_later(_TIMEOUT, _give_up, reader)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(wire.content_length(head) or 0)
        except BaseException:
            writer.transport.abort()
            raise
        finally:
            late.cancel()
        reply = wire.Reply(int(head[9:12]), head, body)
        if reply.closes or len(self._idle) >= _MOST_IDLE:
            writer.close()
        else:
            self._idle.append((reader, writer))
        return reply

    async def _line(self) -> Line:
        while self._idle:
            reader, writer = self._idle.pop()
            if not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.close()  # that Triton was restarted
        return await asyncio.open_connection(self._address.host, self._address.port)


def _give_up(reader: asyncio.StreamReader) -> None:
    reader.set_exception(RequestTimeoutError(f"Triton did not answer within {_TIMEOUT} s."))


def _texts(content: bytes) -> list[str]:
    texts, at = [], 0
    while at < len(content):
        end = at + 4 + int.from_bytes(content[at : at + 4], "little")
        texts.append(content[at + 4 : end].decode())
        at = end
    return texts
