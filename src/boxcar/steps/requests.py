"""Reading Triton's requests and making its responses, for every step."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import json
import re
import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import triton_python_backend_utils as pb_utils

from boxcar.core.arrays import Array, Outputs
from boxcar.core.contract import ARRIVED_PARAMETER, WINDOW_PARAMETER
from boxcar.core.errors import OverloadedError, RequestError, ServerError, quoted
from boxcar.core.geometry import Bounds
from boxcar.core.manifest import Manifest
from boxcar.core.options import OptionReader, Options, labels_in_effect, require_phrases
from boxcar.core.second_stage import STAGES_PARAMETER, TEST_STAGES

_MAX_CACHED_LENGTH = 2000
_CANARY_PHRASES = ("object",)  # for a test inference, where a detector has no default phrases
_ARRIVED = re.compile(rf'"{ARRIVED_PARAMETER}":"([0-9.]{{1,30}})"')
_WINDOW = re.compile(rf'"{WINDOW_PARAMETER}": ?"((?:[0-9]{{1,5}},){{3}}[0-9]{{1,5}})"')


def version_directory(args: Mapping[str, str]) -> Path:
    return Path(args["model_repository"], args["model_version"])


def served_name(args: Mapping[str, str]) -> str:
    """The name of the detector that this step belongs to.

    Its folder's name would not do: Triton downloads a bucket's model into one with a random name.
    """
    return args["model_name"].rpartition("_")[0]


def arrival_of(request: pb_utils.InferenceRequest) -> float:
    """When the request reached the ingress. With no ingress it is now, as Triton does not say."""
    now, stated = time.monotonic(), _ARRIVED.search(request.parameters())
    with suppress(ValueError):
        return min(now, float(stated[1])) if stated else now
    return now


def window_of(request: pb_utils.InferenceRequest) -> Bounds | None:
    stated = _WINDOW.search(request.parameters())
    return Bounds(*map(int, stated[1].split(","))) if stated else None


def tensor(request: pb_utils.InferenceRequest, name: str) -> Array:
    found = pb_utils.get_input_tensor_by_name(request, name)
    if found is None:
        raise RequestError(f"The request has no input named {name}.")
    return found.as_numpy()


def times(request: pb_utils.InferenceRequest, name: str) -> list[float] | None:
    """The clock readings of an earlier step. None if this step was called by itself."""
    found = pb_utils.get_input_tensor_by_name(request, name)
    return None if found is None else list(found.as_numpy().ravel().tolist())


def respond(
    request: pb_utils.InferenceRequest, work: Callable[[], Outputs | Future[Outputs]]
) -> pb_utils.InferenceResponse | None:
    """Answers one request, and catches its exception, which would fail its whole batch."""
    try:
        result = work()
        if not isinstance(result, Future):
            return _success(result)
    except Exception as error:  # noqa: BLE001
        return _failure(error, _id_of(request))
    return respond_when_done(request, result)


def respond_when_done(
    request: pb_utils.InferenceRequest, result: Future[Outputs]
) -> pb_utils.InferenceResponse | None:
    """Answers with a future's result. Returns None if the answer will be sent later."""
    request_id, wanted = _id_of(request), request.requested_output_names()
    if result.done():
        return _outcome(result, request_id, wanted)
    sender = request.get_response_sender()

    def send(done: Future[Outputs]) -> None:
        sender.send(
            _outcome(done, request_id, wanted), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        )

    result.add_done_callback(send)
    return None


def _id_of(request: pb_utils.InferenceRequest) -> str:
    try:
        return request.request_id()
    except UnicodeDecodeError:  # it must not fail the others in its batch
        return ""


def _outcome(
    done: Future[Outputs], request_id: str, wanted: Collection[str]
) -> pb_utils.InferenceResponse:
    # Raising the error here would tie the image into a reference cycle.
    if error := done.exception():
        return _failure(error, request_id)
    # Triton's sender would free the other tensors without Python's lock, and crash the step.
    return _success({name: each for name, each in done.result().items() if name in wanted})


def _success(outputs: Outputs) -> pb_utils.InferenceResponse:
    tensors = [pb_utils.Tensor(name, values) for name, values in outputs.items()]
    return pb_utils.InferenceResponse(output_tensors=tensors)


def _failure(error: BaseException, request_id: str) -> pb_utils.InferenceResponse:
    if isinstance(error, RequestError):
        failure = pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG)
    elif isinstance(error, OverloadedError):
        failure = pb_utils.TritonError(str(error), pb_utils.TritonError.UNAVAILABLE)
    elif isinstance(error, ServerError):
        failure = pb_utils.TritonError(str(error))
    else:
        about = f"[request id: {quoted(request_id, 200)}] " if request_id else ""
        pb_utils.Logger.log_error(about + "".join(traceback.format_exception(error)))
        failure = pb_utils.TritonError(f"{type(error).__name__}: {error}")
    return pb_utils.InferenceResponse(output_tensors=[], error=failure)


class RequestOptions:
    """Reads each request's options. Clients repeat theirs, so parsed ones are cached."""

    def __init__(self, manifest: Manifest) -> None:
        self._reader = OptionReader(manifest.labels)
        self._labels, self._defaults = manifest.labels, manifest.defaults
        self._cached = lru_cache(maxsize=256)(self._parse)

    def of(self, request: pb_utils.InferenceRequest) -> Options:
        return self._read(request)[0]

    def labels_of(self, request: pb_utils.InferenceRequest) -> Sequence[str]:
        """The detector's labels, or with text prompts the phrases that the request gets."""
        return self._read(request)[1]

    def _read(self, request: pb_utils.InferenceRequest) -> tuple[Options, Sequence[str]]:
        try:
            text = _ARRIVED.sub('"x-":0', request.parameters())  # the time would defeat the cache
        except UnicodeDecodeError as error:
            raise RequestError("The options are not valid UTF-8.") from error
        return self._cached(text) if len(text) < _MAX_CACHED_LENGTH else self._parse(text)

    def _parse(self, text: str) -> tuple[Options, Sequence[str]]:
        parameters = json.loads(text or "{}")
        labels = labels_in_effect(self._labels, parameters)
        if not labels and parameters.get(STAGES_PARAMETER) == TEST_STAGES:
            labels = _CANARY_PHRASES
        return self._reader.read(parameters, self._defaults), require_phrases(labels)
