"""A stand-in for the module that Triton gives its Python models, for unit tests and mypy."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1
TRITONSERVER_MEMORY_CPU = 0


class TritonModelException(Exception):
    pass


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE = range(5)

    def __init__(self, message: str, code: int = INTERNAL) -> None:
        self._message = message
        self._code = code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code


class Tensor:
    def __init__(self, name: str, values: NDArray[Any]) -> None:
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        if not isinstance(values, np.ndarray):
            raise TypeError("A tensor is made from a numpy array.")
        self._name = name
        self._values = np.ascontiguousarray(values) if values.ndim else values

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> NDArray[Any]:
        return self._values


class InferenceResponseSender:
    def __init__(self) -> None:
        self.sent: Future[InferenceResponse] = Future()

    def send(self, response: InferenceResponse, flags: int) -> None:
        assert flags == TRITONSERVER_RESPONSE_COMPLETE_FINAL
        self.sent.set_result(response)


class PreferredMemory:
    def __init__(self, preferred_memory_type: int) -> None:
        self._type = preferred_memory_type


class InferenceRequest:
    def __init__(
        self,
        *,
        model_name: str,
        inputs: Sequence[Tensor],
        requested_output_names: Sequence[str],
        parameters: Mapping[str, str | int | bool] | None = None,
        request_id: str = "",
        model_version: int = -1,
        preferred_memory: PreferredMemory | None = None,
    ) -> None:
        self._model, self._wanted = model_name, list(requested_output_names)
        self._id = request_id
        self._inputs = list(inputs)
        self._parameters = dict(parameters or {})
        self._sender = InferenceResponseSender()

    def exec(self) -> InferenceResponse:
        """No other model is loaded here."""
        cause = f"Failed for execute the inference request. Model '{self._model}' is not ready."
        return InferenceResponse(error=TritonError(cause))

    def get_response_sender(self) -> InferenceResponseSender:
        return self._sender

    def requested_output_names(self) -> list[str]:
        return self._wanted

    def request_id(self) -> str:
        return self._id

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def parameters(self) -> str:
        return json.dumps(self._parameters)


class InferenceResponse:
    def __init__(
        self, output_tensors: Sequence[Tensor] = (), error: TritonError | None = None
    ) -> None:
        self._tensors = list(output_tensors)
        self._error = error

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error


class Metric:
    def __init__(self, kind: int) -> None:
        self._kind = kind
        self._value = 0.0

    def increment(self, amount: float) -> None:
        if amount < 0 and self._kind == MetricFamily.COUNTER:
            raise TritonModelException("A counter only grows.")
        self._value += amount

    def set(self, value: float) -> None:
        if self._kind == MetricFamily.COUNTER:
            raise TritonModelException("A counter cannot be set.")
        self._value = float(value)

    def value(self) -> float:
        return self._value


class MetricFamily:
    COUNTER, GAUGE = range(2)

    def __init__(self, *, name: str, description: str, kind: int) -> None:
        self._kind = kind

    def Metric(self, *, labels: Mapping[str, str]) -> Metric:
        return Metric(self._kind)


class Logger:
    errors: ClassVar[list[str]] = []

    @staticmethod
    def log_error(message: str) -> None:
        Logger.errors.append(message)


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    return False


def get_input_tensor_by_name(request: InferenceRequest, name: str) -> Tensor | None:
    return next((tensor for tensor in request.inputs() if tensor.name() == name), None)
