"""Inference for the gateway and the streams, on aiohttp's pool of connections."""

from __future__ import annotations

import asyncio
import random
import socket
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp

from boxcar.client.address import Address
from boxcar.client.control import error_text, refusal, unreachable
from boxcar.client.wire.http import JSON_LENGTH, binary_body, infer_path, inference_result
from boxcar.client.wire.tensors import RawTensor
from boxcar.core.contract import IMAGE, TIMING
from boxcar.core.detections import Detections, detections_from
from boxcar.core.errors import RequestTimeoutError
from boxcar.core.timing import Timing

_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=3)
# A Kubernetes Service balances by connection, so a new replica gets only new connections.
_CLOSING_SHARE = 0.01
# A host that drops packets is given up after 5 s, where the system would take minutes.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 5000}
_BAD_GATEWAY = 502


class Inference(NamedTuple):
    found: Detections
    version: int
    timing: Timing | None


class InferenceSession:
    """Unlike `AsyncClient`, it gives a reply's version and timing, and never waits to retry."""

    def __init__(self, address: Address, attempts: int = 1) -> None:
        """Several `attempts` suit replicas, where another can take over from one that died."""
        self._address, self._attempts = address, attempts
        tls = address.tls() if address.secure else False
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, socket_factory=_watched_socket),
            headers=address.headers,
            skip_auto_headers=["Accept-Encoding"],
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )

    async def infer(
        self, model: str, image: bytes, options: Mapping[str, str], request_id: str | None = None
    ) -> Inference:
        body, headers = binary_body([RawTensor.of_bytes(IMAGE, image)], options, request_id)
        if random.random() < _CLOSING_SHARE:
            headers["Connection"] = "close"
        reply, content = await self._post(f"{self._address}{infer_path(model)}", body, headers)
        if reply.status != 200:
            raise refusal(reply.status, error_text(content))
        described, tensors = inference_result(content, reply.headers.get(JSON_LENGTH))
        arrays = {name: tensor.to_array() for name, tensor in tensors.items()}
        timing = Timing(*arrays[TIMING].tolist()) if TIMING in arrays else None
        return Inference(detections_from(arrays, model), int(described["model_version"]), timing)

    async def close(self) -> None:
        await self._session.close()

    async def _post(
        self, url: str, body: bytes, headers: Mapping[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        attempt = 0
        while True:
            attempt += 1
            request = self._session.post(url, data=body, headers=headers, allow_redirects=False)
            try:
                async with request as reply:
                    content = await reply.read()
            except aiohttp.ClientError as error:
                if attempt == self._attempts:
                    raise unreachable(self._address, error) from error
            except asyncio.TimeoutError:
                late = f"Triton did not answer within {_TIMEOUT.total} s."
                raise RequestTimeoutError(late) from None
            else:
                if attempt == self._attempts or reply.status != _BAD_GATEWAY:
                    return reply, content


def _watched_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    line = socket.socket(*target[:3])
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _TCP_OPTIONS.keys() & vars(socket).keys():  # only Linux has them all
        line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_OPTIONS[name])
    return line
