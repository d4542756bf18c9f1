"""Inference for the gateway. It takes less CPU time than tritonclient, and returns the timing."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import async_timeout

from boxcar.client.address import Address
from boxcar.client.control import unreachable
from boxcar.client.wire.async_http import AsyncHttp
from boxcar.client.wire.http import http_head, infer_path, inference_result
from boxcar.client.wire.replies import Reply
from boxcar.client.wire.tensors import RawTensor, binary_body
from boxcar.core.contract import IMAGE, TIMING
from boxcar.core.detections import Detections, detections_from
from boxcar.core.errors import RequestTimeoutError
from boxcar.core.timing import Timing

_TIMEOUT = 120
_BAD_GATEWAY = 502


class Caller(NamedTuple):
    """The request id and the trace of the gateway's own client, to pass on to Triton."""

    request_id: str | None
    trace_headers: Mapping[str, str]


class Inference(NamedTuple):
    """One answer, with the version that gave it and the time that it took in each step."""

    found: Detections
    version: int
    timing: Timing | None


class ConnectionPool:
    """Kept-alive connections to one server. It belongs to the event loop that it was made in."""

    def __init__(self, address: Address, attempts: int = 1) -> None:
        """Several `attempts` suit replicas, where another can take over from one that died."""
        self._address, self._attempts = address, attempts
        self._http = AsyncHttp(address)

    async def infer(
        self, model: str, image: bytes, options: Mapping[str, str], caller: Caller | None = None
    ) -> Inference:
        request_id, trace_headers = caller or (None, {})
        body, headers = binary_body([RawTensor.of_bytes(IMAGE, image)], options, request_id)
        head = http_head(self._address, infer_path(model), body, {**headers, **trace_headers})
        described, tensors = inference_result((await self._reply_to([head, body])).checked())
        arrays = {name: tensor.to_array() for name, tensor in tensors.items()}
        timing = Timing(*arrays[TIMING].tolist()) if TIMING in arrays else None
        return Inference(detections_from(arrays, model), int(described["model_version"]), timing)

    def close(self) -> None:
        self._http.close()

    async def _reply_to(self, request: Sequence[bytes]) -> Reply:
        attempts_left = self._attempts
        while True:
            attempts_left -= 1
            try:
                async with async_timeout.timeout(_TIMEOUT) as limit:
                    reply = await self._http.send(request)
            except (OSError, asyncio.TimeoutError) as error:
                if bool(limit.expired):  # some of its stubs take this property for a method
                    message = f"Triton did not answer within {_TIMEOUT} s."
                    raise RequestTimeoutError(message) from None
                if not attempts_left:
                    raise unreachable(self._address, error) from error
            else:
                if not attempts_left or reply.status != _BAD_GATEWAY:
                    return reply
