"""Checking a gRPC inference, as `checks` does one over HTTP."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from boxcar.ingress.checks import (
    CLASSIFICATION,
    MAX_DESCRIPTION_BYTES,
    MAX_TENSORS,
    Bytes,
    check_classified,
    check_count,
    check_description,
    check_tensor,
    first_string,
)
from boxcar.ingress.messages import Route
from boxcar.ingress.refusal import Refusal, too_large

_Field = descriptor_pb2.FieldDescriptorProto
_MAX_NAME = 1024


def _flat(original: Any, label: Any) -> Any:
    """A message class with the fields of another, which leaves each of them as bytes."""
    fields = [
        _Field(name=each.name, number=each.number, type=_Field.TYPE_BYTES, label=label)
        for each in original.DESCRIPTOR.fields
    ]
    flat = descriptor_pb2.DescriptorProto(name="Flat", field=fields)
    file = descriptor_pb2.FileDescriptorProto(name="flat", message_type=[flat])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Flat"))


# protobuf has no limit on fields, and a message of empty ones takes 40 times its size to parse.
# So a large message is measured first, with classes that parse one level. Those named `_LastOf`
# keep only the last value of a repeated field, and so need no more memory than the message has.
_Request = service_pb2.ModelInferRequest
_LastOfRequest, _LastOfInput, _LastOfContents = (
    _flat(each, _Field.LABEL_OPTIONAL)
    for each in (_Request, _Request.InferInputTensor, service_pb2.InferTensorContents)
)
_AllOfRequest = _flat(_Request, _Field.LABEL_REPEATED)


class GrpcRequest:
    """A gRPC inference, parsed as far as is safe before its model's limits are known.

    A small message is parsed whole, and only once. Of a large one, only the top level is.
    """

    def __init__(self, message: bytes) -> None:
        self._message = message
        self._whole: Any = None
        if len(message) <= MAX_DESCRIPTION_BYTES:
            with suppress(DecodeError):  # `check` refuses it, once its model and id are known
                self._whole = _Request.FromString(message)
        if self._whole is None:
            self._top = _parsed(_LastOfRequest, message)
            self.model = self._top.model_name[:_MAX_NAME].decode(errors="replace")
            self.id = self._top.id[:_MAX_NAME].decode(errors="replace")
        else:
            self.model, self.id = self._whole.model_name[:_MAX_NAME], self._whole.id[:_MAX_NAME]

    def check(self, route: Route) -> Bytes:
        """Checks the request against its model's limits, and returns its image if it has one."""
        message, size = self._message, len(self._message)
        if size > route.max_request_bytes:
            raise too_large(route.max_request_bytes)
        if size > MAX_DESCRIPTION_BYTES:
            contents = _contents_bytes(message) if route.kind == "own" else _image_bytes(self._top)
            check_description(size - contents)
            self._top = None  # frees its copy of the contents before the next is made
        request = _parsed(_Request, message) if self._whole is None else self._whole
        return _check_tensors(request, size, route)


def _check_tensors(request: Any, request_bytes: int, route: Route) -> Bytes:
    check_count(len(request.inputs), MAX_TENSORS, "inputs")
    check_count(len(request.outputs), MAX_TENSORS, "outputs")
    for output in request.outputs:
        if CLASSIFICATION in output.parameters:
            check_classified(output.name, route)
    image: Bytes = b""
    for at, tensor in enumerate(request.inputs):
        count = check_tensor(tensor.datatype, list(tensor.shape), request_bytes, route)
        if route.kind == "own":
            continue
        if at < len(request.raw_input_contents):
            image = first_string(memoryview(request.raw_input_contents[at]), count, route)
        elif tensor.contents.bytes_contents:
            image = tensor.contents.bytes_contents[0]
    return image


def _image_bytes(request: Any) -> int:
    """How many bytes the image has, whichever of the two ways it is sent."""
    contents = _parsed(_LastOfInput, request.inputs).contents
    return len(request.raw_input_contents) + len(_parsed(_LastOfContents, contents).bytes_contents)


def _contents_bytes(message: bytes) -> int:
    """How many bytes the tensors' contents have."""
    request = _parsed(_AllOfRequest, message)
    check_count(max(len(request.inputs), len(request.raw_input_contents)), MAX_TENSORS, "inputs")
    typed = (_parsed(_LastOfInput, each).contents for each in request.inputs)
    return sum(map(len, typed)) + sum(map(len, request.raw_input_contents))


def _parsed(kind: Any, message: bytes) -> Any:
    try:
        return kind.FromString(message)
    except DecodeError:
        raise Refusal(400, "The request is not a ModelInferRequest in protobuf.") from None
