"""The steps' dealings with Triton's request and response objects."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import json
import traceback
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

import triton_python_backend_utils as pb_utils

from boxcar.core.arrays import Array
from boxcar.core.errors import RequestError, UnavailableError
from boxcar.core.manifest import Manifest
from boxcar.core.options import OptionReader, Options

_LONGEST_REMEMBERED = 2000


def version_directory(args: Mapping[str, str]) -> Path:
    return Path(args["model_repository"], args["model_version"])


def tensor(request: pb_utils.InferenceRequest, name: str) -> Array:
    found = pb_utils.get_input_tensor_by_name(request, name)
    if found is None:
        raise RequestError(f"The request has no input named {name}.")
    return found.as_numpy()


def respond(work: Callable[..., Mapping[str, Array]], *args: object) -> pb_utils.InferenceResponse:
    """One request's answer. An exception that escaped would fail its whole batch."""
    try:
        tensors = [pb_utils.Tensor(name, values) for name, values in work(*args).items()]
        return pb_utils.InferenceResponse(output_tensors=tensors)
    except RequestError as error:
        failure = pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG)
    except UnavailableError as error:
        failure = pb_utils.TritonError(str(error), pb_utils.TritonError.UNAVAILABLE)
    except Exception as error:  # noqa: BLE001
        pb_utils.Logger.log_error(traceback.format_exc())
        failure = pb_utils.TritonError(f"{type(error).__name__}: {error}")
    return pb_utils.InferenceResponse(output_tensors=[], error=failure)


class RequestOptions:
    """Each request's own options. Clients repeat theirs, so parsed ones are remembered."""

    def __init__(self, manifest: Manifest) -> None:
        self._reader = OptionReader(manifest.labels)
        self._defaults = manifest.defaults
        self._remembered = lru_cache(maxsize=256)(self._parse)

    def of(self, request: pb_utils.InferenceRequest) -> Options:
        try:
            text = request.parameters()
        except UnicodeDecodeError as error:
            raise RequestError("The options are not valid UTF-8.") from error
        return self._remembered(text) if len(text) < _LONGEST_REMEMBERED else self._parse(text)

    def _parse(self, text: str) -> Options:
        return self._reader.read(json.loads(text or "{}"), self._defaults)
