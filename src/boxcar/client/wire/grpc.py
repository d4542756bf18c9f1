"""gRPC for measuring: a request is serialised once, and its reply is read only on demand."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from boxcar.client.address import Address
from boxcar.client.control import refusal
from boxcar.client.transport import GRPC_AS_HTTP, GRPC_CHANNEL
from boxcar.client.wire.tensors import RawTensor
from boxcar.core.errors import OverloadedError, needs_extra


def grpc_request(
    model: str,
    tensors: list[RawTensor],
    parameters: Mapping[str, str] | None = None,
    version: str = "",
) -> bytes:
    with needs_extra("grpc"):
        import grpc  # noqa: F401  # tritonclient would hide which package is missing
    from tritonclient.grpc import service_pb2

    request = service_pb2.ModelInferRequest(
        model_name=model,
        model_version=version,
        inputs=[{"name": t.name, "datatype": t.datatype, "shape": t.shape} for t in tensors],
        raw_input_contents=[tensor.content for tensor in tensors],
        parameters={name: {"string_param": value} for name, value in (parameters or {}).items()},
    )
    return bytes(request.SerializeToString())


def grpc_outputs(reply: bytes) -> dict[str, RawTensor]:
    from tritonclient.grpc import service_pb2

    parsed = service_pb2.ModelInferResponse.FromString(reply)
    return {
        output.name: RawTensor(output.name, output.datatype, list(output.shape), content)
        for output, content in zip(parsed.outputs, parsed.raw_output_contents, strict=True)
    }


class GrpcConnection:
    """One connection, for one method."""

    def __init__(self, address: Address, method: str = "ModelInfer", timeout: float = 120) -> None:
        with needs_extra("grpc"):
            import grpc

        # Channels share connections by default.
        options = [*GRPC_CHANNEL, ("grpc.use_local_subchannel_pool", 1)]
        if address.secure:
            trusted = Path(address.ca_file).read_bytes() if address.ca_file else None
            credentials = grpc.ssl_channel_credentials(trusted)
            self._channel = grpc.secure_channel(address.authority, credentials, options)
        else:
            self._channel = grpc.insecure_channel(address.authority, options)
        self._call = self._channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        self._metadata = [(name.lower(), value) for name, value in address.headers]
        self._address, self._timeout, self._failure = address, timeout, grpc.RpcError

    def send(self, request: bytes) -> bytes:
        """Raises OSError if the server is gone, and a BoxcarError if it refuses."""
        try:
            return bytes(self._call(request, timeout=self._timeout, metadata=self._metadata))
        except self._failure as error:
            code = error.code().name
            refused = refusal(GRPC_AS_HTTP.get(code, 500), str(error.details()))
            is_gone = code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
            if is_gone and not isinstance(refused, OverloadedError):
                raise ConnectionError(
                    f"gRPC at {self._address.authority} is unavailable"
                ) from error
            raise refused from error

    def close(self) -> None:
        self._channel.close()
