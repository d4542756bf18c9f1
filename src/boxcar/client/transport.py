"""One inference over HTTP or gRPC, through tritonclient, with boxcar's errors."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import async_timeout
import numpy as np

from boxcar.client.address import Address
from boxcar.client.control import refusal, unreachable
from boxcar.core.contract import IMAGE
from boxcar.core.detections import Detections, detections_from
from boxcar.core.errors import (
    BoxcarError,
    RequestTimeoutError,
    ServerError,
    UsageError,
    needs_extra,
)

HTTP_AS_GRPC = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
GRPC_AS_HTTP = {code: status for status, code in HTTP_AS_GRPC.items()} | {"CANCELLED": 503}
GRPC_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),  # its default grows to two minutes
]


@dataclass(frozen=True)
class Connection:
    """The settings from which a `Transport` is made."""

    address: Address
    timeout: float

    def __post_init__(self) -> None:
        if not self.timeout > 0:
            raise UsageError("timeout is in seconds, and more than 0.")


class Transport:
    """One connection to Triton. It belongs to the event loop that it was made in."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        address = connection.address
        if address.grpc:
            with needs_extra("grpc"):
                import grpc  # noqa: F401  # tritonclient would hide which package is missing
            import tritonclient.grpc.aio as triton

            settings: dict[str, Any] = {
                "root_certificates": address.ca_file,
                "channel_args": GRPC_CHANNEL,
            }
        elif address.socket:
            raise UsageError(f"{address} is Triton's private socket. Use the server's own URL.")
        else:
            import tritonclient.http.aio as triton

            context = address.tls() if address.secure else None
            settings = {"conn_limit": 0, "conn_timeout": None, "ssl_context": context}
        self._triton = triton
        self._client = triton.InferenceServerClient(
            address.authority + address.prefix, ssl=address.secure, **settings
        )
        self._headers = {name.lower(): value for name, value in address.headers}
        if not address.grpc:  # Triton would gzip every small reply, which costs both sides time
            self._headers.setdefault("accept-encoding", "identity")

    async def infer(
        self, model: str, payload: bytes, parameters: Mapping[str, str]
    ) -> tuple[Detections, str]:
        """The detections, and the version of the model that found them."""
        tensor = self._triton.InferInput(IMAGE, [1], "BYTES")
        tensor.set_data_from_numpy(np.array([payload], dtype=object))
        result = await self._answer(
            self._client.infer(model, [tensor], parameters=parameters, headers=dict(self._headers))
        )
        reply = result.get_response()
        if isinstance(reply, dict):  # HTTP's is JSON, and gRPC's a protobuf message
            names, version = [each["name"] for each in reply["outputs"]], reply["model_version"]
        else:
            names, version = [each.name for each in reply.outputs], reply.model_version
        return detections_from({name: result.as_numpy(name) for name in names}, model), version

    async def config(self, model: str) -> dict[str, Any]:
        grpc = self._connection.address.grpc
        options = {"as_json": True} if grpc else {}
        reply = await self._answer(
            self._client.get_model_config(model, headers=dict(self._headers), **options)
        )
        return dict(reply["config"] if grpc else reply)

    async def close(self) -> None:
        await self._client.close()

    async def _answer(self, call: Any) -> Any:
        import aiohttp

        address, timeout = self._connection.address, self._connection.timeout
        try:
            async with async_timeout.timeout(timeout):
                return await call
        except asyncio.TimeoutError as error:
            raise RequestTimeoutError(
                f"{address} did not answer within {timeout:g} s. Raise the timeout, or send less."
            ) from error
        except self._triton.InferenceServerException as error:
            raise self._translated(error) from error
        except aiohttp.ClientSSLError as error:
            raise ServerError(
                f"TLS to {address} failed ({error.__cause__}). Check the URL and the CA file."
            ) from error
        except (aiohttp.ClientResponseError, ValueError, KeyError) as error:
            raise ServerError(
                f"{address} does not answer as Triton does. Check the URL."
            ) from error
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "os_error", error)
            raise unreachable(address, cause) from error

    def _translated(self, error: Any) -> BoxcarError:
        status, message = str(error.status()).removeprefix("StatusCode."), str(error.message())
        if status == "UNAVAILABLE" and "failed to connect" in message:
            return unreachable(self._connection.address, ConnectionError(message.split(": ")[-1]))
        if message.startswith("an exception occurred in the client"):
            message = f"A proxy or another server answered {status}."
        return refusal(int(status) if status.isdigit() else GRPC_AS_HTTP.get(status, 500), message)
