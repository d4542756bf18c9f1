"""Inference for the gateway. It takes less CPU time than tritonclient, and returns the timing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from boxcar.client.address import Address
from boxcar.client.control import error_text, refusal, unreachable
from boxcar.client.session import open_session
from boxcar.client.wire.http import infer_path
from boxcar.client.wire.tensors import JSON_LENGTH, RawTensor, binary_body, tensors_in
from boxcar.core.contract import IMAGE, TIMING
from boxcar.core.detections import Detections, detections_from
from boxcar.core.errors import RequestTimeoutError
from boxcar.core.timing import Timing

_TIMEOUT = 120
_BAD_GATEWAY = 502
# A Kubernetes Service balances by connection, so a new replica gets only new connections.
_SECONDS_A_RENEWAL = 1


class Caller(NamedTuple):
    """What goes with a request that is made for another."""

    request_id: str | None
    trace_headers: Mapping[str, str]


class Inference(NamedTuple):
    found: Detections
    version: int
    timing: Timing | None


class ConnectionPool:
    """Kept-alive connections to one server. It belongs to the event loop that it was made in."""

    def __init__(self, address: Address, attempts: int = 1) -> None:
        """Several `attempts` suit replicas, where another can take over from one that died."""
        self._address, self._attempts = address, attempts
        self._session = open_session(address, _TIMEOUT)
        self._renewed_at = time.monotonic()

    async def infer(
        self, model: str, image: bytes, options: Mapping[str, str], caller: Caller | None = None
    ) -> Inference:
        request_id, trace_headers = caller or (None, {})
        body, headers = binary_body([RawTensor.of_bytes(IMAGE, image)], options, request_id)
        headers.update(trace_headers)
        if time.monotonic() - self._renewed_at > _SECONDS_A_RENEWAL:
            self._renewed_at, headers["Connection"] = time.monotonic(), "close"
        url = URL(f"{self._address}{infer_path(model)}", encoded=True)
        reply, content = await self._post(url, body, headers)
        if reply.status != 200:
            raise refusal(reply.status, error_text(content))
        described, tensors = tensors_in(content, int(reply.headers.get(JSON_LENGTH, len(content))))
        arrays = {name: tensor.to_array() for name, tensor in tensors.items()}
        timing = Timing(*arrays[TIMING].tolist()) if TIMING in arrays else None
        return Inference(detections_from(arrays, model), int(described["model_version"]), timing)

    async def close(self) -> None:
        await self._session.close()

    async def _post(
        self, url: URL, body: bytes, headers: Mapping[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        left = self._attempts
        while True:
            left -= 1
            try:
                async with self._session.post(
                    url, data=body, headers=headers, allow_redirects=False
                ) as reply:
                    content = await reply.read()
            except aiohttp.ClientError as error:
                if not left:
                    raise unreachable(self._address, getattr(error, "os_error", error)) from error
            except asyncio.TimeoutError:
                raise RequestTimeoutError(f"Triton did not answer within {_TIMEOUT} s.") from None
            else:
                if not left or reply.status != _BAD_GATEWAY:
                    return reply, content
